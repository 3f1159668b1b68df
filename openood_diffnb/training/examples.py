"""The denoising examples of a training run. Each batch is a function of the seed and the step."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..core.hashing import digest
from ..data.images import ImageSet
from ..denoisers.base import Denoiser
from ..denoisers.unet import UNetDenoiser
from .recipe import Recipe

ORDER_STREAM, BATCH_STREAM, VALIDATION_STREAM = range(3)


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
    """The images that the recipe selects, held in memory at the denoiser's size."""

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
        kept = images.select(np.flatnonzero(used).tolist())
        self.pixels = kept.map(denoiser.as_seen, "Reading")
        self.labels = torch.from_numpy(labels[used])
        self.fingerprint = digest(self.pixels, self.labels)
        self._balanced_weights = 1 / self.labels.bincount()[self.labels]

    def batch(self, step: int) -> Batch:
        recipe, count, size = self.recipe, len(self.pixels), self.recipe.batch_size
        random = _generator(recipe.seed, BATCH_STREAM, step)
        if recipe.balanced:
            rows = torch.multinomial(self._balanced_weights, size, True, generator=random)
        else:
            places = (divmod(place, count) for place in range(step * size, (step + 1) * size))
            rows = torch.tensor([_epoch_order(recipe.seed, e, count)[i] for e, i in places])
        flipped, dropped, focused, position = torch.rand(4, size, generator=random)
        pixels, labels = self.pixels[rows], self.labels[rows]
        if recipe.flip:
            pixels = torch.where(flipped.view(-1, 1, 1, 1) < 0.5, pixels.flip(3), pixels)
        total = self.denoiser.schedule.last + 1
        span = torch.where(focused < recipe.focus_share, min(recipe.focus_timestep, total), total)
        noise = torch.randn(size, *self.denoiser.shape, generator=random)
        return Batch(
            pixels, labels, (position * span).long(), noise, dropped < recipe.label_dropout
        )

    def fixed(self) -> Batch:
        """Every image once, at timesteps that cover the schedule, with the same noise each time."""
        random, count = _generator(self.recipe.seed, VALIDATION_STREAM, 0), len(self.pixels)
        position = (torch.randperm(count, generator=random) + 0.5) / count
        noise = torch.randn(count, *self.denoiser.shape, generator=random)
        times = (position * self.denoiser.schedule.last).long()
        return Batch(self.pixels, self.labels, times, noise, torch.zeros(count, dtype=torch.bool))


def _generator(*key: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
