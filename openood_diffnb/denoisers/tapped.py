"""A UNet that returns its activations."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..data.pixels import pool_grid
from .unet import UNetDenoiser

CONTENT_SIZE = 1024  # a narrow UNet is pooled over a grid, to give about this many values
_PLAIN_BLOCKS = {
    *("DownBlock2D", "AttnDownBlock2D", "ResnetDownsampleBlock2D"),
    *("UpBlock2D", "AttnUpBlock2D", "ResnetUpsampleBlock2D"),
}


class TappedUNet(nn.Module):
    """The outputs of `taps`, in the order in which they run. Nothing after the last one runs.

    A tap is a residual block of the encoder or the decoder, or `conv_out` for the prediction.
    """

    def __init__(self, unet: Any, taps: Sequence[nn.Module]) -> None:
        super().__init__()
        kinds = {*unet.config.down_block_types, *unet.config.up_block_types}
        if other := kinds - _PLAIN_BLOCKS:
            raise DiffNBError(f"the activations of a UNet with a {min(other)} cannot be read")
        self.unet, self.taps = unet, tuple(taps)

    def forward(self, x: Tensor, times: Tensor, labels: Tensor | None) -> list[Tensor]:
        wanted = (output for layer, output in self._walk(x, times, labels) if layer in self.taps)
        return list(islice(wanted, len(self.taps)))

    def _embedding(self, times: Tensor, labels: Tensor | None) -> Tensor:
        unet = self.unet
        embedding = unet.time_embedding(unet.time_proj(times))
        if labels is None:
            return embedding
        as_time = unet.config.class_embed_type == "timestep"
        return embedding + unet.class_embedding(unet.time_proj(labels) if as_time else labels)

    def _walk(
        self, x: Tensor, times: Tensor, labels: Tensor | None
    ) -> Iterator[tuple[nn.Module, Tensor]]:
        unet, embedding = self.unet, self._embedding(times, labels)

        def resample(layer: nn.Module, maps: Tensor) -> Tensor:
            return layer(maps, embedding) if hasattr(layer, "time_emb_proj") else layer(maps)

        skips = [maps := unet.conv_in(2 * x - 1 if unet.config.center_input_sample else x)]
        for block in unet.down_blocks:
            for resnet, attention in zip_longest(block.resnets, getattr(block, "attentions", ())):
                yield resnet, (maps := resnet(maps, embedding))
                skips.append(maps := maps if attention is None else attention(maps))
            for layer in block.downsamplers or ():
                skips.append(maps := resample(layer, maps))
        if unet.mid_block is not None:
            maps = unet.mid_block(maps, embedding)
        for block in unet.up_blocks:
            for resnet, attention in zip_longest(block.resnets, getattr(block, "attentions", ())):
                yield resnet, (maps := resnet(torch.cat([maps, skips.pop()], 1), embedding))
                maps = maps if attention is None else attention(maps)
            for layer in block.upsamplers or ():
                maps = resample(layer, maps)
        yield unet.conv_out, unet.conv_out(unet.conv_act(unet.conv_norm_out(maps)))


class UNetReader:
    """One pass that stops half-way up the decoder.

    It gives the maps after the first block of the two finest encoder levels, and the pooled output
    of the coarse decoder blocks, its `content`. The image is scaled for `timestep` but gets no
    noise, which works as well and leaves nothing to chance.
    """

    def __init__(self, denoiser: UNetDenoiser, timestep: int) -> None:
        unet, self.denoiser, self.timestep = denoiser.unet, denoiser, timestep
        self.early = [block.resnets[0] for block in unet.down_blocks[:2]]
        *coarse, last = unet.up_blocks[: max(1, len(unet.up_blocks) // 2)]
        late = [*(block.resnets[-1] for block in coarse), *last.resnets]
        self._network = TappedUNet(unet, self.early + late)
        self._signal = denoiser.schedule.scales(timestep, torch.ones(1, 1, 1, 1))[0].item()
        self._room = math.isqrt(CONTENT_SIZE // sum(tap.out_channels for tap in late))

    def __call__(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        denoiser, times = self.denoiser, x.new_full((len(x),), self.timestep)
        maps = self._network(*denoiser.unet_inputs(x * self._signal, times, denoiser.no_class(x)))
        early, late = maps[: len(self.early)], maps[len(self.early) :]
        grid = max(1, min(self._room, *late[0].shape[2:]))
        return early, torch.cat([pool_grid(level.float(), grid).flatten(1) for level in late], 1)
