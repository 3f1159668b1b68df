"""Which of a classifier's classes a set of training images is about."""

from collections.abc import Sequence

import torch
from torch import Tensor

LABEL_SHARE, CLASS_SHARE = 0.1, 1 / 16


def classes_in_use(logits: Tensor, labels: Sequence[int] | None) -> Tensor:
    """All of them, unless most are never predicted, as with an ImageNet network and ten folders.

    Then the stray predictions must not count either. A class is in use if it takes a tenth of some
    label's images, and more than one. Without labels, it must take a sixteenth of what the typical
    image's class takes.
    """
    pred, count = logits.argmax(1), logits.shape[1]
    sizes = pred.bincount(minlength=count)
    if 2 * sizes.count_nonzero() >= count:
        return torch.arange(count)
    if labels is None:
        return (sizes >= CLASS_SHARE * sizes[pred].median()).nonzero()[:, 0]
    given = torch.tensor(labels)
    shares = (pred[given == label].bincount(minlength=count) for label in given.unique())
    common = [each >= (LABEL_SHARE * each.sum()).clamp(2).minimum(each.max()) for each in shares]
    return torch.stack(common).any(0).nonzero()[:, 0]


def matching_columns(pred: Tensor, classes: Tensor) -> Tensor:
    """The classifier's usual answer for each class that occurs, which it may number otherwise."""
    return torch.stack([pred[classes == y].mode().values for y in classes.unique()])
