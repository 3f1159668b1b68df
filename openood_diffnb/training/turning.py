"""The examples of a teacher or a student: varied images, half of them turned."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.images import ImageSet
from ..students.base import TURNS, Observer
from .examples import BATCH_STREAM, VALIDATION_STREAM, Batch, Examples
from .lessons import Lessons
from .recipe import ObserverRecipe

ERASED_SIDE = 3 / 8


@dataclass(frozen=True)
class TurnedBatch(Batch):
    """Its `pixels` are the network's input already."""

    targets: Tensor  # the probability of each turn and class
    hidden: Tensor  # the teacher's, if there are lessons


def _where(chosen: Tensor, this: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(chosen.view(-1, 1, 1, 1), this, otherwise)


def shifted(images: Tensor, places: Tensor, shift: int, mode: str) -> Tensor:
    """Move each image by up to `shift` pixels. `places` is 2 × N, from 0 to 2 × `shift`."""
    height, width = images.shape[2:]
    windows = F.pad(images, (shift,) * 4, mode).unfold(2, height, 1).unfold(3, width, 1)
    return windows[torch.arange(len(images), device=places.device), :, places[0], places[1]]


def _squares(like: Tensor, centres: Tensor, sides: Tensor | float) -> Tensor:
    """N × 1 × H × W masks. `centres` (2 × N) and `sides` are shares of the image's side."""
    rows, columns = (
        ((torch.arange(size, device=like.device)[:, None] + 0.5) / size - centre).abs() < sides / 2
        for size, centre in zip(like.shape[2:], centres, strict=True)
    )
    return rows.T[:, None, :, None] & columns.T[:, None, None]


class TurnedExamples(Examples):
    def __init__(self, images: ImageSet, recipe: ObserverRecipe, network: Observer) -> None:
        super().__init__(images, torch.tensor(images.require_labels()), recipe, network)
        self.recipe, self.classes = recipe, network.classes
        self.lessons: Lessons | None = None

    def batch(self, step: int) -> TurnedBatch:
        random, rows = self._generator(BATCH_STREAM, step), self._rows(step)[self._own]
        chances = torch.rand(15, self.recipe.batch_size, generator=random)[:, self._own]
        chances = chances.to(self.network.device)
        x = self._varied(self.network.encode(self._pixels(rows)), chances[:9])
        batch = self._turned(x, rows, chances[9])
        return self._mixed(batch, chances[10:]) if self.recipe.mixed else batch

    def fixed(self) -> TurnedBatch:
        rows = torch.arange(len(self.images))
        chances = torch.rand(len(rows), generator=self._generator(VALIDATION_STREAM, 0))
        x = self.network.encode(self._pixels(rows))
        return self._turned(x, rows, chances.to(x.device))

    def _varied(self, x: Tensor, chances: Tensor) -> Tensor:
        recipe, shift = self.recipe, min(round(self.recipe.shift * x.shape[2]), x.shape[2] - 1)
        x = shifted(x, (chances[:2] * (2 * shift + 1)).long(), shift, "reflect")
        x = _where(chances[2] < 0.5 * recipe.flip, x.flip(3), x)
        brightness, contrast, colour = recipe.jitter * (2 * chances[3:6, :, None, None, None] - 1)
        x = x + colour * (x - x.mean(1, keepdim=True))
        x = (x + contrast * (x - x.mean((1, 2, 3), keepdim=True)) + brightness).clamp(-1, 1)
        return x * ~_squares(x, chances[6:8], ERASED_SIDE * (chances[8] < recipe.erased))

    def _turned(self, x: Tensor, rows: Tensor, chances: Tensor) -> TurnedBatch:
        turns = (chances * 2 * (TURNS - 1)).long().sub(TURNS - 2).clamp_min(0)
        turned = x
        for quarters in range(1, TURNS):
            turned = _where(turns == quarters, x.rot90(quarters, (2, 3)), turned)
        targets = turns * self.classes + self.labels[rows].to(x.device)
        hidden = self.lessons.about(rows, turns) if self.lessons else x.new_zeros(len(x), 0)
        return TurnedBatch(turned, F.one_hot(targets, TURNS * self.classes).float(), hidden)

    def _mixed(self, batch: TurnedBatch, chances: Tensor) -> TurnedBatch:
        """Blends (Zhang et al. 2018) and splices (Yun et al. 2019) with the next example."""
        x, amount = batch.pixels, chances[0] * (chances[1] < self.recipe.mixed)
        splice = _squares(x, chances[2:4], amount.sqrt()).float()
        other = _where(chances[4] < 0.5, splice, amount.view(-1, 1, 1, 1))
        share = other.mean((1, 2, 3))[:, None]
        targets, hidden = (y.lerp(y.roll(1, 0), share) for y in (batch.targets, batch.hidden))
        return TurnedBatch(x.lerp(x.roll(1, 0), other), targets, hidden)
