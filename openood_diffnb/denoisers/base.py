"""What every denoiser offers: the noise in an image, under any class."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..diffusion.samplers import NoisePredictor
from ..diffusion.schedule import Schedule, Time
from ..networks import Card, Network
from .saving import Manifest

if TYPE_CHECKING:
    from .unet import UNetDenoiser


class Denoiser(Network):
    """Predicts the noise in images scaled to [-1, 1]. The last label stands for "no class"."""

    def __init__(
        self,
        schedule: Schedule,
        shape: tuple[int, int, int],
        label_count: int,
        card: Card,
        source: str,
    ) -> None:
        super().__init__(shape, card, source)
        self.schedule, self.label_count = schedule, label_count

    @abstractmethod
    def predict(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        """N images, N timesteps and N × K labels give N × K × C × H × W predictions."""

    def write(self, folder: Path) -> None:
        Manifest(card=self.card, **self.save(folder)).write(folder)

    def save(self, folder: Path) -> dict[str, Any]:
        """Write its weights into an empty folder. Returns what the manifest must say of them."""
        raise DiffNBError(f"the denoiser {self.source} has no weights to save")

    def backbone(self) -> UNetDenoiser:
        """The network whose activations stand for it."""
        raise DiffNBError(f"this needs a network's activations, and `{self.source}` has none")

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
