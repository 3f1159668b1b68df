"""Training a denoiser: it minimises the denoising error (Ho et al. 2020, Eq. 14)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.files import write_tensors
from ..data.images import ImageSet
from ..data.pixels import save_grid
from ..denoisers.base import Denoiser
from ..denoisers.generation import sample
from ..denoisers.loading import read_unet, weights_digest
from ..denoisers.saving import ADDON_FILE, CARD_FILE, Addon, Manifest
from ..denoisers.unet import UNetDenoiser
from . import folder
from .examples import BATCH_STREAM, VALIDATION_STREAM, Batch, Examples, Objective
from .loop import Training
from .recipe import Recipe


@dataclass(frozen=True)
class NoisyBatch(Batch):
    labels: Tensor
    times: Tensor
    noise: Tensor
    unlabelled: Tensor  # which examples are to go without their label


class DenoisingError(Objective):
    def __init__(self, denoiser: UNetDenoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def forward(self, batch: NoisyBatch) -> tuple[Tensor, Tensor]:
        x = self.denoiser.encode(batch.pixels)
        columns = (batch.noise, batch.times.float(), batch.labels, batch.unlabelled)
        return self.denoiser.training_losses(x, *(column.to(x.device) for column in columns))


class NoisyExamples(Examples):
    """The images that the recipe selects, each with a timestep and its noise."""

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
        chosen = images.select(np.flatnonzero(used).tolist())
        super().__init__(chosen, torch.from_numpy(labels[used]), recipe, denoiser)
        self._balanced_weights = 1 / self.labels.bincount()[self.labels]

    def batch(self, step: int) -> NoisyBatch:
        recipe, size, own = self.recipe, self.recipe.batch_size, self._own
        random = self._generator(BATCH_STREAM, step)
        if recipe.balanced:
            rows = torch.multinomial(self._balanced_weights, size, True, generator=random)
        else:
            rows = self._rows(step)
        flipped, dropped, focused, position = torch.rand(4, size, generator=random)[:, own]
        pixels, labels = self._pixels(rows[own]), self.labels[rows[own]]
        if recipe.flip:
            pixels = torch.where(flipped.view(-1, 1, 1, 1) < 0.5, pixels.flip(3), pixels)
        total = self.denoiser.schedule.last + 1
        span = torch.where(focused < recipe.focus_share, min(recipe.focus_timestep, total), total)
        noise = torch.randn(size, *self.denoiser.shape, generator=random)[own]
        return NoisyBatch(
            pixels, labels, (position * span).long(), noise, dropped < recipe.label_dropout
        )

    def fixed(self) -> NoisyBatch:
        """Every image once, at timesteps that cover the schedule, with the same noise each time."""
        random, count = self._generator(VALIDATION_STREAM, 0), len(self.images)
        position = (torch.randperm(count, generator=random) + 0.5) / count
        noise = torch.randn(count, *self.denoiser.shape, generator=random)
        times = (position * self.denoiser.schedule.last).long()
        pixels = self._pixels(torch.arange(count))
        return NoisyBatch(pixels, self.labels, times, noise, torch.zeros(count, dtype=torch.bool))


class DenoiserTraining(Training[UNetDenoiser, Recipe]):
    card_file = CARD_FILE

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._addon = self._describe_addon()  # now, as the base's folder may change during the run

    def _objective(self) -> Objective:
        return DenoisingError(self.network)

    def _examples(self, images: ImageSet) -> Examples:
        return NoisyExamples(images, self.recipe, self.network)

    def _describe_addon(self) -> Addon | None:
        if self.recipe.addon == "none":
            return None
        base = Path(self.recipe.pretrained).expanduser()
        return Addon(
            kind=self.recipe.addon,
            size=self.recipe.addon_size,
            base=str(base.resolve()) if base.exists() else self.recipe.pretrained,
            base_weights=weights_digest(read_unet(self.recipe.pretrained)),
        )

    def _write(self, scratch: Path) -> None:
        if self._addon is None:
            return super()._write(scratch)
        write_tensors(scratch / ADDON_FILE, {k: v.half() for k, v in self.weights.items()})
        Manifest(card=self.network.card, addon=self._addon).write(scratch)

    def _illustrate(self, scratch: Path) -> None:
        if count := self.recipe.grid_images:
            grid = sample(self.network, count, range(self.network.card.classes or 0), steps=20)
            save_grid(grid, scratch / folder.SAMPLES / f"step{self.step:07d}.png", columns=8)
