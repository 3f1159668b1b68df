"""OpenOOD's table of results."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ..detectors.scoring import Scores
from .metrics import COLUMNS, ood_metrics


def pooled(scores: Mapping[str, Scores], names: Sequence[str]) -> Scores:
    """Several sets as one."""
    columns = zip(*(vars(scores[name]).values() for name in names), strict=True)
    return Scores(*map(np.concatenate, columns))


def result_table(
    scores: Mapping[str, Scores], id_names: Sequence[str], groups: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    """Each group's sets, followed by their unweighted mean. The ID sets are pooled."""
    inside = pooled(scores, id_names)
    accuracy = 100 * np.mean(inside.pred == inside.label) if len(inside.label) else np.nan
    rows: dict[str, list[float]] = {}
    for group, names in groups.items():
        rows |= {name: [*ood_metrics(inside.conf, scores[name].conf), accuracy] for name in names}
        rows[group] = np.mean([rows[name] for name in names], 0).tolist()
    return pd.DataFrame.from_dict(rows, "index", columns=COLUMNS).rename_axis("dataset")


def ignores_classifier(seeds: Sequence[Mapping[str, Scores]]) -> bool:
    """Whether there are several classifiers, and they all gave the same scores."""
    first, *others = seeds
    same = (np.array_equal(seed[name].conf, first[name].conf) for seed in others for name in first)
    return bool(others) and all(same)


def summary_table(tables: Sequence[pd.DataFrame], one_measurement: bool = False) -> pd.DataFrame:
    """Cells as text: the value, if there is one, or for several seeds their mean ± population s.d.

    If the scores are `one_measurement`, repeated, only the accuracy has a spread.
    """
    text = tables[0].map("{:.2f}".format)
    for column in COLUMNS[-1:] if one_measurement else COLUMNS if len(tables) > 1 else ():
        values = np.stack([table[column] for table in tables])
        text[column] = list(
            map("{:.2f} ± {:.2f}".format, values.mean(0), values.std(0), strict=True)
        )
    return text.where(tables[0].notna(), "")
