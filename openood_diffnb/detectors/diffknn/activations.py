"""What a denoiser makes of an image on its way through the UNet."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...classifiers.maps import channel_statistics
from ...core.execution import autocast
from ...data.pixels import pool_grid
from ...denoisers.tapped import TappedUNet
from ...denoisers.unet import UNetDenoiser
from ..stages import ImageStage

CONTENT_SIZE = 1024  # a narrow UNet is pooled over a grid, to give about this many values


@dataclass(frozen=True, eq=False)
class Activations(ImageStage):
    """Two vectors from one pass that stops half-way up the decoder.

    `content` is the pooled output of the coarse decoder blocks. `texture` is each channel's mean
    and log s.d. after the first block of the two finest encoder levels. The image is scaled for
    `timestep` but gets no noise, which works as well and leaves nothing to chance.
    """

    denoiser: UNetDenoiser
    timestep: int

    def __post_init__(self) -> None:
        _ = self.network  # refuses a UNet that cannot be tapped before any work

    @property
    def _texture_taps(self) -> list[Any]:
        return [block.resnets[0] for block in self.denoiser.unet.down_blocks[:2]]

    @property
    def _content_taps(self) -> list[Any]:
        blocks = self.denoiser.unet.up_blocks
        *earlier, last = blocks[: max(1, len(blocks) // 2)]
        return [*(block.resnets[-1] for block in earlier), *last.resnets]

    @cached_property
    def network(self) -> TappedUNet:
        return TappedUNet(self.denoiser.unet, self._texture_taps + self._content_taps)

    @property
    def texture_size(self) -> int:
        return 2 * sum(tap.out_channels for tap in self._texture_taps)

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        return self.denoiser.in_batches(self._summarise, pixels)[0]

    def _summarise(self, pixels: Tensor) -> list[Tensor]:
        denoiser, first = self.denoiser, len(self._texture_taps)
        x = denoiser.encode(pixels)
        x = x * denoiser.schedule.scales(self.timestep, x)[0]
        inputs = denoiser.unet_inputs(x, x.new_full((len(x),), self.timestep), denoiser.no_class(x))
        with autocast(x.device, denoiser.precision):
            maps = self.network(*inputs)
        channels = sum(level.shape[1] for level in maps[first:])
        coarsest = min(side for level in maps[first:] for side in level.shape[2:])
        grid = max(1, min(coarsest, math.isqrt(CONTENT_SIZE // channels)))
        texture = [channel_statistics(level.float()) for level in maps[:first]]
        content = [pool_grid(level.float(), grid).flatten(1) for level in maps[first:]]
        return [torch.cat(texture + content, 1)]
