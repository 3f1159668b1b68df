import copy
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import click
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.classifiers.base import Classifier, Outputs
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.data.images import ImageSet
from openood_diffnb.detectors.features import Features
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.detectors.stages import reusing

from ..comparison import setup_of
from ..lab import Lab, experiment

ROWS = ("diffknn", "msp", "energy", "knn K=3")
NEW_CLASSES = 3


def aurocs(
    lab: Lab, classifier: Classifier, train: ImageSet, outputs: Mapping[str, tuple[Tensor, Tensor]]
) -> pd.DataFrame:
    """For each row: the first set's logits and features against each of the others'."""
    table = {}
    for row in ROWS:
        detector = fit(setup_of(lab, row).at({}).build(classifier, lab.context), train, lab.cache)
        inside, *outside = (detector.score_outputs(*x)[1].cpu().numpy() for x in outputs.values())
        table[row] = [auroc(inside, conf) for conf in outside]
    return pd.DataFrame.from_dict(table, "index", columns=list(outputs)[1:])


def with_new_head(
    lab: Lab, features: Tensor, labels: list[int]
) -> tuple[TorchClassifier, nn.Linear]:
    found, net = (
        LogisticRegression(max_iter=1000).fit(features, labels),
        copy.deepcopy(lab.model.net),
    )
    net.reset_classifier(NEW_CLASSES)
    weights = {"weight": torch.tensor(found.coef_), "bias": torch.tensor(found.intercept_)}
    net.get_classifier().load_state_dict(weights)
    old = lab.classifier
    return TorchClassifier(net.to(old.device), old.normalization, old.shape), net.get_classifier()


@experiment()
@click.option("--kinds", default="flowers", help="The OOD set whose subfolders make the new task.")
@click.option("--far", default="objects", help="The set that is far from that task.")
@click.option("--per-class", type=click.IntRange(2), multiple=True, default=(150, 10))
@torch.no_grad()
def main(lab: Lab, kinds: str, far: str, per_class: tuple[int, ...]) -> None:
    """The default detector beside the yardsticks, on a timm network's own task and on a new one.

    The new task has a linear head for three of the kinds, and trains on every second image. Its
    figures are means over all the ways to choose the three.
    """
    benchmark, classifier, sets = lab.benchmark, lab.classifier, lab.benchmark.test_sets
    stage = reusing(Features(Outputs(classifier, ("logits", "feature"))), lab.cache)
    found = {name: images.map(stage, name).to(classifier.device) for name, images in sets.items()}
    own = {
        name: (x[:, : classifier.classes], x[:, classifier.classes :]) for name, x in found.items()
    }
    kind = np.unique([Path(name).parent.name for name in sets[kinds].names], return_inverse=True)[1]
    features, new = own[kinds][1], {count: list[pd.DataFrame]() for count in per_class}
    for chosen in combinations(np.unique(kind), NEW_CLASSES):
        is_known = np.isin(kind, chosen)
        taught, asked = (np.flatnonzero(is_known)[start::2].tolist() for start in (0, 1))
        labels = np.searchsorted(chosen, kind[taught]).tolist()
        train = replace(sets[kinds].select(taught), labels=labels)
        retrained, head = with_new_head(lab, features[taught].cpu(), labels)
        parts = {
            "": features[asked],
            f"other {kinds}": features[np.flatnonzero(~is_known).tolist()],
            far: own[far][1],
        }
        outputs = {f"new head: {name}": (head(x), x) for name, x in parts.items()}
        for count, tables in new.items():
            tables.append(aurocs(lab, retrained, train.sample(count * NEW_CLASSES), outputs))
    rows: list[list[object]] = []
    for count, tables in new.items():
        table = aurocs(lab, classifier, benchmark.train.sample(count * classifier.classes), own)
        table = table.join(sum(tables[1:], tables[0]) / len(tables))
        rows += [[name, count, *values, values.mean()] for name, values in table.iterrows()]
    header = ["", "most images a class", *table.columns, "mean"]
    lab.report([header, *rows], sets={"train": benchmark.train, **sets})
