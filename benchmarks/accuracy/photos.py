import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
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
) -> Iterator[dict[str, float]]:
    """For each row: the first set's logits and features against each of the others'."""
    for row in ROWS:
        detector = fit(setup_of(lab, row).at({}).build(classifier, lab.context), train, lab.cache)
        inside, *outside = (detector.score_outputs(*x)[1].cpu().numpy() for x in outputs.values())
        yield dict(zip(list(outputs)[1:], (auroc(inside, conf) for conf in outside), strict=True))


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

    The new task has a linear head for three of the kinds, and trains on every second image.
    """
    benchmark, classifier, sets = lab.benchmark, lab.classifier, lab.benchmark.test_sets
    stage = reusing(Features(Outputs(classifier, ("logits", "feature"))), lab.cache)
    found = {name: images.map(stage, name).to(classifier.device) for name, images in sets.items()}
    own = {
        name: (x[:, : classifier.classes], x[:, classifier.classes :]) for name, x in found.items()
    }
    kind = np.unique([Path(name).parent.name for name in sets[kinds].names], return_inverse=True)[1]
    known, features = np.flatnonzero(kind < NEW_CLASSES), own[kinds][1]
    train = replace(sets[kinds], labels=kind.tolist()).select(known[::2].tolist())
    new_classifier, head = with_new_head(lab, features[known[::2]].cpu(), kind[known[::2]].tolist())
    parts = {
        "": features[known[1::2]],
        f"other {kinds}": features[kind >= NEW_CLASSES],
        far: own[far][1],
    }
    new = {name and f"new head: {name}": (head(x), x) for name, x in parts.items()}
    rows: list[list[object]] = []
    for count in per_class:
        first = aurocs(lab, classifier, benchmark.train.sample(count * classifier.classes), own)
        second = aurocs(lab, new_classifier, train.sample(count * NEW_CLASSES), new)
        for row, a, b in zip(ROWS, first, second, strict=True):
            values = a | b
            rows.append([row, count, *values.values(), float(np.mean(list(values.values())))])
    lab.report(
        [["", "most images a class", *values, "mean"], *rows],
        sets={"train": benchmark.train, **sets},
    )
