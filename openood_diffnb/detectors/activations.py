"""What a denoiser makes of an image on its way through the UNet."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..diffusion.denoiser import Denoiser
from ..diffusion.taps import tapped

CONTENT_SIZE = 1024  # a narrow UNet is pooled over a grid, to give about this many values


class Activations:
    """Two vectors from one pass that stops half-way up the decoder.

    `content` is the pooled output of the coarse decoder blocks. `texture` is each channel's mean
    and log s.d. after the first block of the two finest encoder levels. The image is scaled for
    `timestep` but gets no noise, which works as well and leaves nothing to chance.
    """

    def __init__(self, denoiser: Denoiser, timestep: int) -> None:
        self.denoiser, self.timestep = denoiser, timestep
        unet = denoiser.unet
        *earlier, last = unet.up_blocks[: max(1, len(unet.up_blocks) // 2)]
        self.content_taps = [*(block.resnets[-1] for block in earlier), *last.resnets]
        self.texture_taps = [block.resnets[0] for block in unet.down_blocks[:2]]
        channels = sum(tap.out_channels for tap in self.content_taps)
        side = min(denoiser.shape[1:]) >> (len(unet.up_blocks) - 1)  # of the coarsest maps
        self.grid = max(1, min(side, math.isqrt(CONTENT_SIZE // channels)))
        self.texture_size = 2 * sum(tap.out_channels for tap in self.texture_taps)

    def _summarise(self, tap: nn.Module, output: Tensor) -> Tensor:
        output = output.float()
        if tap in self.content_taps:
            return F.adaptive_avg_pool2d(output, self.grid).flatten(1)
        mean = output.mean((2, 3), keepdim=True)
        variance = (output - mean).square_().mean((2, 3))
        return torch.cat([mean.flatten(1), (variance + 1e-8).log() / 2], 1)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """`texture_size` values of texture, followed by the content."""
        denoiser, vectors = self.denoiser, []
        for piece in pixels.split(denoiser.max_batch):
            x = denoiser.encode(piece)
            x = x * denoiser.schedule.scales(self.timestep, x)[0]
            times = x.new_full((len(x),), self.timestep)
            no_class = torch.full_like(times, max(0, denoiser.label_count - 1), dtype=torch.long)
            taps = self.texture_taps + self.content_taps
            with tapped(taps, self._summarise, stop_early=True) as summaries:
                denoiser.run_unet(x, times, no_class, eager=True)
            vectors.append(torch.cat(summaries, 1))
        return torch.cat(vectors)
