"""What a denoiser makes of an image on its way through the UNet."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...classifiers.maps import channel_statistics
from ...core.execution import autocast
from ...denoisers.tapped import UNetReader
from ...denoisers.unet import UNetDenoiser
from ..stages import ImageStage


@dataclass(frozen=True, eq=False)
class Activations(ImageStage):
    """The texture, each early channel's mean and log s.d., and then the content."""

    denoiser: UNetDenoiser
    timestep: int

    def __post_init__(self) -> None:
        _ = self.reader  # refuses a UNet that cannot be tapped before any work

    @cached_property
    def reader(self) -> UNetReader:
        return UNetReader(self.denoiser, self.timestep)

    @property
    def texture_size(self) -> int:
        return 2 * sum(tap.out_channels for tap in self.reader.early)

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        return self.denoiser.in_batches(self._summarise, pixels)[0]

    def _summarise(self, pixels: Tensor) -> list[Tensor]:
        x = self.denoiser.encode(pixels)
        with autocast(x.device, self.denoiser.precision):
            early, content = self.reader(x)
        return [torch.cat([*(channel_statistics(level.float()) for level in early), content], 1)]
