"""Exact nearest neighbours, and the classifier features that they are searched in."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..cache import RowStore
from ..images import ImageSet
from .classifier import Classifier

MAX_DISTANCES = 2**24  # held in memory at once


def nearest(queries: Tensor, bank: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The squared distances to each query's `count` nearest rows of `bank`, and those rows.

    A bank of fewer than `count` rows gives all of them.
    """
    lengths = torch.linalg.vector_norm(bank, dim=1).square()
    distances, rows = [], []
    for piece in queries.split(max(1, MAX_DISTANCES // len(bank))):
        found = torch.addmm(lengths, piece, bank.T, alpha=-2).topk(
            min(count, len(bank)), largest=False
        )
        distances.append(found.values + piece.square().sum(1, keepdim=True))
        rows.append(found.indices)
    return torch.cat(distances), torch.cat(rows)


def logits_and_feature(classifier: Classifier, pixels: Tensor, stored: bool) -> list[Tensor]:
    """The logits and the unit-length feature, through the cache if `stored`."""

    def compute(images: Tensor) -> Tensor:
        logits, feature = classifier.outputs(images, "logits", "feature")
        return torch.cat([logits, F.normalize(feature)], 1)

    store = RowStore("features", classifier.fingerprint)
    both = store.apply(compute, pixels).to(classifier.device) if stored else compute(pixels)
    return list(both.tensor_split([classifier.classes], 1))


def classifier_bank(classifier: Classifier, images: ImageSet) -> list[Tensor]:
    """The logits and the unit-length feature of every image, on the CPU."""

    def joined(pixels: Tensor) -> Tensor:
        return torch.cat(logits_and_feature(classifier, pixels, stored=True), 1)

    both = images.map(joined, "Features", classifier.max_batch)
    return [part.contiguous() for part in both.tensor_split([classifier.classes], 1)]
