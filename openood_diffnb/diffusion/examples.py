"""The denoising examples of a training run. Each batch is a function of the seed and the step."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import DiffNBError
from ..hashing import digest
from ..images import ImageSet
from .denoiser import Denoiser
from .recipe import Recipe
from .taps import tapped

ORDER_STREAM, BATCH_STREAM, VALIDATION_STREAM = range(3)


@dataclass(frozen=True)
class Batch:
    pixels: Tensor
    labels: Tensor
    times: Tensor
    noise: Tensor

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.pixels[rows], self.labels[rows], self.times[rows], self.noise[rows])

    def errors(self, denoiser: Denoiser, wrapped: nn.Module | None = None) -> Tensor:
        """Each example's mean squared error. `wrapped` is the denoiser's training wrapper."""
        noise = self.noise.to(denoiser.device)
        noisy = denoiser.schedule.add_noise(denoiser.encode(self.pixels), noise, self.times)
        predicted = (wrapped or denoiser)(noisy, self.times, self.labels.to(denoiser.device))
        error = predicted - noise
        if denoiser.scheduler.config.prediction_type == "v_prediction":  # the error of v
            error = error / denoiser.schedule.scales(self.times, error)[0]
        return error.square().mean((1, 2, 3))

    def losses(self, denoiser: Denoiser, wrapped: nn.Module) -> tuple[Tensor, Tensor]:
        """The summed `errors`, and the sum to minimise, which adds a head's cross-entropy."""
        with tapped([denoiser.head.classify] if denoiser.head else []) as logits:
            error = self.errors(denoiser, wrapped).sum()
        if not logits:
            return error, error
        labels = self.labels.to(denoiser.device)
        return error, error + F.cross_entropy(torch.cat(logits).float(), labels, reduction="sum")


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.RandomState([seed, ORDER_STREAM, epoch]).permutation(count)


class Examples:
    """The images that the recipe selects, held in memory at the denoiser's size."""

    def __init__(self, images: ImageSet, recipe: Recipe, denoiser: Denoiser) -> None:
        self.recipe, self.denoiser = recipe, denoiser
        labels = np.array(images.labels)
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
        if recipe.addon != "head":  # a head leaves "no class" to the pretrained model
            labels[dropped < recipe.label_dropout] = self.denoiser.label_count - 1
        total = self.denoiser.schedule.last + 1
        span = torch.where(focused < recipe.focus_share, min(recipe.focus_timestep, total), total)
        noise = torch.randn(size, *self.denoiser.shape, generator=random)
        return Batch(pixels, labels, (position * span).long(), noise)

    def fixed(self) -> Batch:
        """Every image once, at timesteps that cover the schedule, with the same noise each time."""
        random, count = _generator(self.recipe.seed, VALIDATION_STREAM, 0), len(self.pixels)
        position = (torch.randperm(count, generator=random) + 0.5) / count
        noise = torch.randn(count, *self.denoiser.shape, generator=random)
        return Batch(
            self.pixels, self.labels, (position * self.denoiser.schedule.last).long(), noise
        )


def _generator(*key: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
