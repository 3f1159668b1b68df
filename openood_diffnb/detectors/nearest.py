"""Exact nearest neighbours, and how many of them to count."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from ..core.files import Tensors

MAX_DISTANCES = 2**24  # held in memory at once
CLASS_SHARE = 8
NeighborCount = Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"]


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


def neighbor_counts(given: NeighborCount, most: int, state: Tensors, pred: Tensor) -> Tensor:
    """`given`, or for `auto` an eighth of each predicted class's `class_sizes`, from 1 to `most`.

    A count near the size of the class reaches into other classes, and then OOD images, which lie
    between the classes, look the closer.
    """
    if given != "auto":
        return torch.full_like(pred, given)
    return (state["class_sizes"][pred] / CLASS_SHARE).ceil().long().clamp(1, most)


def kth_distance(queries: Tensor, bank: Tensor, counts: Tensor) -> Tensor:
    """The squared distance from each query to its `counts`-th nearest row, or else the last."""
    distances = nearest(queries, bank, int(counts.max()))[0]
    return distances.gather(1, counts.clamp_max(len(bank))[:, None] - 1)[:, 0]
