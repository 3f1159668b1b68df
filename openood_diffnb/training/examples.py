"""The examples of a training run. Each batch is a function of the seed and the step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..core.hashing import digest
from ..core.prefetch import ahead
from ..core.processes import rank, world_size
from ..data.images import ImageSet
from ..networks import Network
from .recipe import Optimisation

ORDER_STREAM, BATCH_STREAM, VALIDATION_STREAM = range(3)
HELD_BYTES = 1 << 28
FINGERPRINT_IMAGES, SAMPLED = 1024, "sampled "


@dataclass(frozen=True)
class Batch:
    """Every field has one row for each example."""

    pixels: Tensor

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


class Objective(nn.Module):
    """Each example's error and loss: a module, so that a training wrapper can go around it."""

    @torch.no_grad()
    def mean_error(self, batch: Batch) -> float:
        return self.eval()(batch)[0].mean().item()


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.RandomState([seed, ORDER_STREAM, epoch]).permutation(count)


class Examples(ABC):
    """Labelled images at the network's size.

    They are held in memory if they fit, and otherwise read for each batch, ahead of the model.
    """

    def __init__(
        self, images: ImageSet, labels: Tensor, recipe: Optimisation, network: Network
    ) -> None:
        self.images, self.labels, self.network = images, labels, network
        self._seed, self._batch_size = recipe.seed, recipe.batch_size
        self._own = slice(rank(), None, world_size())
        fits = len(self.images) * 3 * math.prod(network.shape[1:]) <= HELD_BYTES
        self._held = self._all_of(self.images) if fits else None

    def _all_of(self, images: ImageSet) -> Tensor:
        return images.map(self.network.as_seen, "Reading")

    @cached_property
    def fingerprint(self) -> str:
        """Of all the labels, and of all the pixels if they are held, or else those of a sample."""
        if self._held is not None:
            return digest(self._held, self.labels)
        return SAMPLED + digest(self._all_of(self.images.spread(FINGERPRINT_IMAGES)), self.labels)

    def match(self, fingerprint: str) -> bool:
        """Format 1 hashed all the pixels of a set of any size."""
        if self._held is not None or fingerprint.startswith(SAMPLED):
            return fingerprint == self.fingerprint
        return fingerprint == digest(self._all_of(self.images), self.labels)

    def _pixels(self, rows: Tensor) -> Tensor:
        if self._held is not None:
            return self._held[rows]
        shrunk = (self.network.as_seen(self.images.read([row])) for row in rows.tolist())
        return torch.cat(list(shrunk))

    def batches(self, steps: range) -> Iterator[Batch]:
        """This process's share of each step's batch."""
        return (map if self._held is not None else ahead)(self.batch, steps)

    @abstractmethod
    def batch(self, step: int) -> Any: ...

    @abstractmethod
    def fixed(self) -> Any:
        """The batch that validation uses, which is the same each time."""

    def _rows(self, step: int) -> Tensor:
        """Every image once in each epoch, in an order of the epoch's own."""
        count, size = len(self.images), self._batch_size
        epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
        rows = [_epoch_order(self._seed, e, count)[places[epochs == e]] for e in np.unique(epochs)]
        return torch.from_numpy(np.concatenate(rows))

    def _generator(self, stream: int, step: int) -> torch.Generator:
        state = np.random.SeedSequence((self._seed, stream, step)).generate_state(1)
        return torch.Generator().manual_seed(int(state[0]))
