"""The task of a teacher or a student: the class and the turn of varied images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..core.processes import tell
from ..data.images import ImageSet
from ..students.base import TURNS, Observer, Reading
from .examples import BATCH_STREAM, VALIDATION_STREAM, Batch, Examples, Objective
from .recipe import ObserverRecipe

ERASED_SIDE = 3 / 8
ZOOMED_SIDES = 0.55, 1.25  # of the window that is shown, as shares of the image's


@dataclass(frozen=True)
class TurnedBatch(Batch):
    """Its `pixels` are the network's input already."""

    targets: Tensor  # the probability of each turn and class


class LabelError(Objective):
    """The cross-entropy with the class and the turn (Lee et al. 2020)."""

    def __init__(self, network: Observer) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: TurnedBatch) -> tuple[Tensor, Tensor]:
        errors = self.errors(self.network(batch.pixels), batch)
        return errors, errors

    def errors(self, found: Reading, batch: TurnedBatch) -> Tensor:
        return F.cross_entropy(found.logits.float(), batch.targets, reduction="none")

    @torch.no_grad()
    def mean_error(self, batch: Batch) -> float:
        assert isinstance(batch, TurnedBatch)
        network = self.network.eval()
        (logits,) = network.batching.map(lambda x: [network(x).logits], batch.pixels)
        right = logits.argmax(1) == batch.targets.argmax(1)
        tell("Class and turn are right for %.1f%%", 100 * right.float().mean().item())
        return F.cross_entropy(logits, batch.targets).item()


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


def _zoomed(x: Tensor, chances: Tensor) -> Tensor:
    """A window of each image, whose size and place `chances` (3 × N) choose."""
    least, most = ZOOMED_SIDES
    side = least * (most / least) ** chances[0]
    centre = (2 * chances[1:] - 1) * (1 - side)
    affine = torch.cat([side[:, None].expand(-1, 2).diag_embed(), centre.T[:, :, None]], 2)
    grid = F.affine_grid(affine, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False)


def _recoloured(x: Tensor, chances: Tensor) -> Tensor:
    """Each image's channels, in the order of its `chances` (3 × N)."""
    return x.take_along_dim(chances[: x.shape[1]].argsort(0).T[:, :, None, None], 1)


class TurnedExamples(Examples):
    """Half of them are upright."""

    def __init__(self, images: ImageSet, recipe: ObserverRecipe, network: Observer) -> None:
        super().__init__(images, torch.tensor(images.require_labels()), recipe, network)
        self.recipe, self.classes = recipe, network.classes

    def batch(self, step: int) -> TurnedBatch:
        random, rows = self._generator(BATCH_STREAM, step), self._rows(step)[self._own]
        chances = torch.rand(23, self.recipe.batch_size, generator=random)[:, self._own]
        chances = chances.to(self.network.device)
        distorting, varying, (turning,), mixing = chances.split([8, 9, 1, 5])
        x = self._distorted(self.network.encode(self._pixels(rows)), distorting)
        batch = self._turned(self._varied(x, varying), rows, turning)
        return self._mixed(batch, mixing) if self.recipe.mixed else batch

    def fixed(self) -> TurnedBatch:
        rows = torch.arange(len(self.images))
        chances = torch.rand(len(rows), generator=self._generator(VALIDATION_STREAM, 0))
        x = self.network.encode(self._pixels(rows))
        return self._turned(x, rows, chances.to(x.device))

    def _distorted(self, x: Tensor, chances: Tensor) -> Tensor:
        x = _where(chances[0] < self.recipe.zoomed, _zoomed(x, chances[1:4]), x)
        return _where(chances[4] < self.recipe.recoloured, _recoloured(x, chances[5:]), x)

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
        return TurnedBatch(turned, F.one_hot(targets, TURNS * self.classes).float())

    def _mixed(self, batch: TurnedBatch, chances: Tensor) -> TurnedBatch:
        """Blends (Zhang et al. 2018) and splices (Yun et al. 2019) with the next example."""
        x, amount = batch.pixels, chances[0] * (chances[1] < self.recipe.mixed)
        splice = _squares(x, chances[2:4], amount.sqrt()).float()
        other = _where(chances[4] < 0.5, splice, amount.view(-1, 1, 1, 1))
        share = other.mean((1, 2, 3))[:, None]
        targets = batch.targets.lerp(batch.targets.roll(1, 0), share)
        return TurnedBatch(x.lerp(x.roll(1, 0), other), targets)
