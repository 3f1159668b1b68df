"""Exact nearest neighbours, and how many of them to count."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from ..core.files import Tensors

MAX_DISTANCES = 2**24  # held in memory at once
CLASS_SHARE = 8
NeighborCount = Annotated[int, Field(ge=1, le=100_000)] | Literal["auto"]


class Bank:
    """Vectors to search. Each is several `parts` side by side, which are never copied together."""

    def __init__(self, *parts: Tensor, weights: Sequence[float] = (1,)) -> None:
        self._parts = list(zip(parts, weights, strict=False))
        self._lengths = sum(w * torch.linalg.vector_norm(x, dim=1).square() for x, w in self._parts)

    def __len__(self) -> int:
        return len(self._parts[0][0])

    def nearest(self, queries: Sequence[Tensor], count: int) -> tuple[Tensor, Tensor]:
        """The squared distances to each query's `count` nearest rows, and those rows.

        A bank of fewer than `count` rows gives all of them.
        """
        distances, rows, size = [], [], max(1, MAX_DISTANCES // len(self))
        for pieces in zip(*(part.split(size) for part in queries), strict=True):
            partial: Any = self._lengths
            own: Any = 0
            for piece, (part, weight) in zip(pieces, self._parts, strict=True):
                partial = torch.addmm(partial, piece, part.T, alpha=-2 * weight)
                own = own + weight * piece.square().sum(1, keepdim=True)
            found = partial.topk(min(count, len(self)), largest=False)
            distances.append(found.values + own)
            rows.append(found.indices)
        return torch.cat(distances), torch.cat(rows)

    def kth_distance(self, queries: Sequence[Tensor], counts: Tensor) -> Tensor:
        """The squared distance from each query to its `counts`-th nearest row, or else the last."""
        distances = self.nearest(queries, int(counts.max()))[0]
        return distances.gather(1, counts.clamp_max(len(self))[:, None] - 1)[:, 0]


def neighbor_counts(given: NeighborCount, most: int, state: Tensors, pred: Tensor) -> Tensor:
    """`given`, or for `auto` an eighth of each predicted class's `class_sizes`, from 1 to `most`.

    A count near the size of the class reaches into other classes, and then OOD images, which lie
    between the classes, look the closer.
    """
    if given != "auto":
        return torch.full_like(pred, given)
    return (state["class_sizes"][pred] / CLASS_SHARE).ceil().long().clamp(1, most)
