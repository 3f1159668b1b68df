"""A class head, which makes a frozen unconditional UNet conditional from its activations alone."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

POOLED_SIZE = 2048  # about this many pooled activations tell the class
MAX_POOLING_GRID, POSITION_GRID = 4, 8
BASES = 16  # maps, of which each class's correction is a mixture
TIME_SCALE = 250


class ClassHead(nn.Module):
    """eps(x_t, y) - eps(x_t) = f_y - sum_k p(k | x_t) f_k, with one map f_k per class.

    The unconditional prediction is the posterior mean of the conditional ones (the law of total
    expectation), and this form keeps it so. The correction therefore vanishes for an image that
    plainly has the class, and is largest for one that has not, which training on true labels
    alone would hardly show. p is a classifier of the activations, trained by cross-entropy.

    Training needs no backward pass through the UNet, and one pass serves every label. For
    "no class" the correction is zero, as it is for all labels before training.
    """

    def __init__(self, unet: Any, classes: int, width: int) -> None:
        super().__init__()
        self.label_count, self.width = classes + 1, width
        channels = [tap.out_channels for tap in self.taps(unet)]
        self.grid = max(1, min(MAX_POOLING_GRID, math.isqrt(POOLED_SIZE // sum(channels[:2]))))
        self.classify = nn.Sequential(
            nn.Linear(sum(channels[:2]) * self.grid**2, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, classes),
        )
        self.reads = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.mixes = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)
        self.position = nn.Parameter(torch.randn(1, width, POSITION_GRID, POSITION_GRID) / 2)
        self.time = nn.Sequential(nn.Linear(1, width), nn.SiLU(), nn.Linear(width, 2 * width))
        self.mixtures = nn.Parameter(nn.init.orthogonal_(torch.empty(classes, BASES)))
        self.out = nn.Conv2d(width, BASES * unet.config.in_channels, 3, padding=1)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    @staticmethod
    def taps(unet: Any) -> list[Any]:
        """The last residual block of each decoder level, from coarse to fine."""
        return [block.resnets[-1] for block in unet.up_blocks]

    def forward(self, activations: list[Tensor], times: Tensor, labels: Tensor) -> Tensor:
        """N × K labels give N × K × C × H × W corrections."""
        levels = [F.group_norm(level, 1) for level in activations]
        pooled = [F.adaptive_avg_pool2d(level, self.grid).flatten(1) for level in levels[:2]]
        posterior = self.classify(torch.cat(pooled, 1)).detach().softmax(1)
        named = F.one_hot(labels, self.label_count)[..., :-1]
        surprise = (named - posterior[:, None]) * named.sum(2, keepdim=True)
        weights = surprise @ self.mixtures
        return torch.einsum("nkb,nbchw->nkchw", weights, self._bases(levels, times))

    def _bases(self, levels: list[Tensor], times: Tensor) -> Tensor:
        state = torch.zeros_like(self.position[..., :1, :1])
        for level, read, mix in zip(levels, self.reads, self.mixes, strict=True):
            size = level.shape[-2:]
            position = F.interpolate(self.position, size, mode="bilinear")
            state = read(level) + F.interpolate(state, size) + position
            state = state + mix(F.silu(state))
        scale, shift = self.time(times[:, None] / TIME_SCALE)[..., None, None].chunk(2, 1)
        state = F.silu(F.group_norm(state, 1) + shift) * (1 + scale)
        return self.out(state).unflatten(1, (BASES, -1)) / 8
