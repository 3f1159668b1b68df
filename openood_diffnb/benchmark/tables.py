"""OpenOOD's table of results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .metrics import COLUMNS, ood_metrics
from .scoring import Scores


def result_table(
    scores: Mapping[str, Scores], id_name: str, groups: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    """Each group's sets, followed by their unweighted mean."""
    inside = scores[id_name]
    accuracy = 100 * np.mean(inside.pred == inside.label)
    rows: dict[str, list[float]] = {}
    for group, names in groups.items():
        rows |= {name: [*ood_metrics(inside.conf, scores[name].conf), accuracy] for name in names}
        rows[group] = np.mean([rows[name] for name in names], 0).tolist()
    return pd.DataFrame.from_dict(rows, "index", columns=COLUMNS).rename_axis("dataset")


def summary_table(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Cells as text: the value, or for several seeds their mean ± population s.d."""
    text = tables[0].map("{:.2f}".format)
    if len(tables) > 1:
        values = np.stack(tables)
        text.loc[:, :] = np.vectorize("{:.2f} ± {:.2f}".format)(values.mean(0), values.std(0))
    return text
