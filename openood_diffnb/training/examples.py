"""The denoising examples of a training run. Each batch is a function of the seed and the step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..core.hashing import digest
from ..core.prefetch import ahead
from ..core.processes import rank, world_size
from ..data.images import ImageSet
from ..denoisers.base import Denoiser
from ..denoisers.unet import UNetDenoiser
from .recipe import Recipe

ORDER_STREAM, BATCH_STREAM, VALIDATION_STREAM = range(3)
HELD_BYTES = 1 << 28
FINGERPRINT_IMAGES, SAMPLED = 1024, "sampled "


@dataclass(frozen=True)
class Batch:
    pixels: Tensor
    labels: Tensor
    times: Tensor
    noise: Tensor
    unlabelled: Tensor  # which examples are to go without their label

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(*(column[rows] for column in vars(self).values()))


class Objective(nn.Module):
    """Each example's error and loss: a module, so that a training wrapper can go around it."""

    def __init__(self, denoiser: UNetDenoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        x = self.denoiser.encode(batch.pixels)
        columns = (batch.noise, batch.times.float(), batch.labels, batch.unlabelled)
        return self.denoiser.training_losses(x, *(column.to(x.device) for column in columns))

    @torch.no_grad()
    def mean_error(self, batch: Batch) -> float:
        return self.eval()(batch)[0].mean().item()


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.RandomState([seed, ORDER_STREAM, epoch]).permutation(count)


class Examples:
    """The images that the recipe selects, at the denoiser's size.

    They are held in memory if they fit, and otherwise read for each batch, ahead of the model.
    """

    def __init__(self, images: ImageSet, recipe: Recipe, denoiser: Denoiser) -> None:
        self.recipe, self.denoiser = recipe, denoiser
        selects = recipe.conditional or recipe.one_class >= 0 or recipe.held_out
        labels = np.array(
            images.require_labels() if selects else images.labels or [0] * len(images)
        )
        used = ~np.isin(labels, recipe.held_out)
        if recipe.one_class >= 0:
            labels = (labels != recipe.one_class).astype(np.int64)
            used &= recipe.conditional | (labels == 0)
        if not used.any():
            raise DiffNBError("no images are left after one_class and held_out")
        self.images = images.select(np.flatnonzero(used).tolist())
        self.labels = torch.from_numpy(labels[used])
        self._balanced_weights = 1 / self.labels.bincount()[self.labels]
        fits = len(self.images) * 3 * math.prod(denoiser.shape[1:]) <= HELD_BYTES
        self._held = self._all_of(self.images) if fits else None

    def _all_of(self, images: ImageSet) -> Tensor:
        return images.map(self.denoiser.as_seen, "Reading")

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
        shrunk = (self.denoiser.as_seen(self.images.read([row])) for row in rows.tolist())
        return torch.cat(list(shrunk))

    def batches(self, steps: range) -> Iterator[Batch]:
        """This process's share of each step's batch."""
        return (map if self._held is not None else ahead)(self.batch, steps)

    def batch(self, step: int) -> Batch:
        recipe, count, size = self.recipe, len(self.images), self.recipe.batch_size
        random = _generator(recipe.seed, BATCH_STREAM, step)
        if recipe.balanced:
            rows = torch.multinomial(self._balanced_weights, size, True, generator=random)
        else:
            places = (divmod(place, count) for place in range(step * size, (step + 1) * size))
            rows = torch.tensor([_epoch_order(recipe.seed, e, count)[i] for e, i in places])
        own = slice(rank(), None, world_size())
        flipped, dropped, focused, position = torch.rand(4, size, generator=random)[:, own]
        pixels, labels = self._pixels(rows[own]), self.labels[rows[own]]
        if recipe.flip:
            pixels = torch.where(flipped.view(-1, 1, 1, 1) < 0.5, pixels.flip(3), pixels)
        total = self.denoiser.schedule.last + 1
        span = torch.where(focused < recipe.focus_share, min(recipe.focus_timestep, total), total)
        noise = torch.randn(size, *self.denoiser.shape, generator=random)[own]
        return Batch(
            pixels, labels, (position * span).long(), noise, dropped < recipe.label_dropout
        )

    def fixed(self) -> Batch:
        """Every image once, at timesteps that cover the schedule, with the same noise each time."""
        random, count = _generator(self.recipe.seed, VALIDATION_STREAM, 0), len(self.images)
        position = (torch.randperm(count, generator=random) + 0.5) / count
        noise = torch.randn(count, *self.denoiser.shape, generator=random)
        times = (position * self.denoiser.schedule.last).long()
        pixels = self._pixels(torch.arange(count))
        return Batch(pixels, self.labels, times, noise, torch.zeros(count, dtype=torch.bool))


def _generator(*key: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
