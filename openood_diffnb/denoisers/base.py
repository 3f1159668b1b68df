"""What every denoiser offers: the noise in an image, under any class."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..core.options import Options
from ..data.pixels import resize, to_pixels
from ..diffusion.samplers import NoisePredictor
from ..diffusion.schedule import Schedule, Time

if TYPE_CHECKING:
    from .unet import UNetDenoiser


class Card(Options):
    """What is known about how a denoiser was trained."""

    classes: int | None = None  # None if it came from elsewhere; 0 if unconditional
    no_class_trained: bool = True
    outlier_data: bool = False
    patch: int = Field(
        default=1, ge=1
    )  # its UNet sees squares of this many pixels a side as channels
    seen: list[str] = []  # the names of the data sets, where they are known
    training: dict[str, Any] = {}

    @property
    def unfinished(self) -> str | None:
        """How far its training has come, if that is not all the way."""
        recipe, steps = self.training.get("recipe", {}), self.training.get("steps", 0)
        # Format 1 gives only the step of the saved weights, which `keep_best` may leave behind.
        reached = self.training.get("reached", None if recipe.get("keep_best") else steps)
        if reached is None or reached >= recipe.get("steps", 0):
            return None
        return f"step {reached} of {recipe['steps']}"


class Denoiser(nn.Module, ABC):
    """Predicts the noise in images scaled to [-1, 1]. The last label stands for "no class"."""

    def __init__(
        self,
        schedule: Schedule,
        shape: tuple[int, int, int],
        label_count: int,
        card: Card,
        source: str,
    ) -> None:
        super().__init__()
        self.schedule, self.shape, self.label_count = schedule, shape, label_count
        self.card, self.source = card, source
        self.batch_size: int | None = None

    @abstractmethod
    def predict(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        """N images, N timesteps and N × K labels give N × K × C × H × W predictions."""

    @property
    @abstractmethod
    def max_batch(self) -> int:
        """How many images one pass takes efficiently."""

    def limited(self, images: int) -> int:
        return max(1, min(images, self.batch_size or images))

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that changes whenever the predictions might."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What a table of results calls it."""

    def prepare(self, execution: Execution) -> Self:
        """Get ready for inference."""
        self.batch_size = execution.batch_size
        return self.eval().requires_grad_(False).to(execution.device)

    def save(self, folder: Path) -> dict[str, Any]:
        """Write its weights into an empty folder. Returns what the manifest must say of them."""
        raise DiffNBError(f"the denoiser {self.source} has no weights to save")

    def backbone(self) -> "UNetDenoiser":
        """The network whose activations stand for it."""
        raise DiffNBError(f"this needs a network's activations, and `{self.source}` has none")

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    def encode(self, pixels: Tensor) -> Tensor:
        """uint8 RGB images of any size to the denoiser's input."""
        return self._scaled(pixels.to(self.device))

    def _scaled(self, pixels: Tensor) -> Tensor:
        x = resize(pixels / 127.5 - 1, self.shape[1:])
        return x.mean(1, keepdim=True) if self.shape[0] == 1 else x

    @staticmethod
    def decode(x: Tensor) -> Tensor:
        return to_pixels((x + 1) / 2).expand(-1, 3, -1, -1).cpu()

    def as_seen(self, pixels: Tensor) -> Tensor:
        """uint8 RGB images at the denoiser's size, and grey if it has one channel."""
        return self.decode(self._scaled(pixels))

    def no_class(self, like: Tensor) -> Tensor:
        """That label for each row of `like`."""
        return like.new_full((len(like),), max(0, self.label_count - 1), dtype=torch.long)

    def forward(self, x: Tensor, t: Time, labels: Tensor | None = None) -> Tensor:
        """eps(x_t, t, y). Labels of shape N × K give K predictions per image: N × K × C × H × W."""
        times = torch.as_tensor(t, dtype=torch.float32).to(x.device).expand(len(x))
        labels = self.no_class(x) if labels is None else labels
        return self.predict(x, times, labels.view(len(x), -1)).view(*labels.shape, *x.shape[1:])

    def predictor(
        self, labels: Tensor | None = None, guidance: float = 0, unguided_below: float = 0
    ) -> NoisePredictor:
        """(1 + w) eps(x_t, y) - w eps(x_t, none) (DiffNB, Eq. 4), both halves in one batch.

        Below the timestep `unguided_below`, w is 0 and the second half is not computed.
        """

        def predict(x: Tensor, t: Time) -> Tensor:
            guided = torch.as_tensor(t) >= unguided_below
            if labels is None or not guidance or not guided.any():
                return self(x, t, labels)
            both = torch.stack([labels, self.no_class(labels)], 1)
            conditional, unconditional = self(x, t, both).unbind(1)
            weight = (guidance * guided).to(x).view(-1, 1, 1, 1)
            return conditional + weight * (conditional - unconditional)

        return predict

    def require_classes(self, classes: int, with_no_class: bool) -> None:
        """Check that the labels are the `classes` classes, and "no class" if that is needed."""
        known = self.card.classes
        counts: Sequence[int] = [known] if known else [self.label_count - 1, self.label_count]
        if classes not in counts:
            raise DiffNBError(
                f"the denoiser {self.source} has {counts[0]} classes, but {classes} are needed"
            )
        if with_no_class and (self.label_count == classes or not self.card.no_class_trained):
            raise DiffNBError(
                f"the denoiser {self.source} was not trained with a 'no class' label, which "
                "guidance and unconditional denoising need; use a class and guidance=0"
            )
