"""Checking that a conditional denoiser numbers the classes as the classifier does."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..classifiers.base import Classifier
from ..data.pixels import resize
from .base import Denoiser
from .generation import travel

STEPS, GUIDANCE = 6, 4.0
GLANCE, SECOND_LOOK, MAJORITY = 2, 8, 5  # images of a class, and how many of those must agree


def _drawn_classes(
    denoiser: Denoiser, classifier: Classifier, labels: Sequence[int], count: int
) -> Tensor:
    """labels × count: what the classifier sees in images drawn as each label from shared noises."""
    known = denoiser.label_count > classifier.classes and denoiser.card.no_class_trained
    columns, last = [], denoiser.schedule.last
    for seed in range(count):
        noise = torch.randn(denoiser.shape, generator=torch.Generator().manual_seed(seed))
        x = noise.to(denoiser.device).expand(len(labels), -1, -1, -1)
        x = travel(denoiser, x, last, 0, STEPS, "ddim", labels, GUIDANCE * known, clip=True)
        pixels = denoiser.decode(x)
        columns.append(classifier.predict(resize(pixels / 255, classifier.shape))[0].cpu())
    return torch.stack(columns, 1)


def misplaced_labels(denoiser: Denoiser, classifier: Classifier) -> dict[int, int]:
    """The labels that plainly draw another class, and that class.

    A weak denoiser confuses classes too, but not by trading places. So a label counts only if it
    is on a cycle of confusions, or if most labels each draw a different wrong class.
    """
    labels = range(classifier.classes)
    glance = _drawn_classes(denoiser, classifier, labels, GLANCE)
    suspects = [label for label in labels if label not in glance[label]]
    if len(suspects) < 2:
        return {}
    rows = _drawn_classes(denoiser, classifier, suspects, SECOND_LOOK)
    usual = {label: int(row.mode().values) for label, row in zip(suspects, rows, strict=True)}
    drawn = {
        label: usual[label]
        for label, row in zip(suspects, rows, strict=True)
        if usual[label] != label and (row == usual[label]).sum() >= MAJORITY
    }
    if len(set(drawn.values())) > len(labels) / 2:
        return drawn
    while loose := [a for a, b in drawn.items() if b not in drawn or a not in drawn.values()]:
        drawn = {a: b for a, b in drawn.items() if a not in loose}
    return drawn
