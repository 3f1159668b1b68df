"""A class head, which makes a frozen unconditional UNet conditional from its activations alone."""

import math
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.execution import autocast
from ..core.files import prefixed, write_tensors
from ..data.pixels import pool_grid
from ..networks import Card
from .saving import ADDON_FILE, Addon
from .tapped import TappedUNet
from .unet import UNetDenoiser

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

    def forward(self, activations: list[Tensor], times: Tensor, labels: Tensor) -> list[Tensor]:
        """N × K labels give N × K × C × H × W corrections, and the logits of p."""
        levels = [F.group_norm(level, 1) for level in activations]
        pooled = [pool_grid(level, self.grid).flatten(1) for level in levels[:2]]
        logits = self.classify(torch.cat(pooled, 1))
        posterior = logits.detach().softmax(1)
        named = F.one_hot(labels, self.label_count)[..., :-1]
        surprise = (named - posterior[:, None]) * named.sum(2, keepdim=True)
        weights = surprise @ self.mixtures
        return [torch.einsum("nkb,nbchw->nkchw", weights, self._bases(levels, times)), logits]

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


class HeadDenoiser(UNetDenoiser):
    """A frozen unconditional UNet and its `ClassHead`: one pass for each image."""

    def __init__(self, unet: Any, scheduler: Any, card: Card, source: str, width: int) -> None:
        super().__init__(unet, scheduler, card, source)
        self.head = ClassHead(unet, card.classes or 0, width)
        self.label_count = self.head.label_count
        self.tapped = TappedUNet(unet, [*ClassHead.taps(unet), unet.conv_out])

    def train(self, mode: bool = True) -> Self:
        super().train(mode).unet.eval()
        return self

    def save(self, folder: Path) -> dict[str, Any]:
        write_tensors(folder / ADDON_FILE, prefixed("head", self.head.state_dict()))
        return super().save(folder) | {"addon": Addon(kind="head", size=self.head.width, base=None)}

    def predict(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        return self.predict_and_classify(x, times, labels)[0]

    def predict_and_classify(self, x: Tensor, times: Tensor, labels: Tensor) -> list[Tensor]:
        """The predictions, and the logits of p(k | x_t)."""
        return self.in_batches(self._corrected, x, times, labels)

    def _corrected(self, x: Tensor, times: Tensor, labels: Tensor) -> list[Tensor]:
        with autocast(x.device, self.precision):
            *levels, output = self.tapped(*self.unet_inputs(x, times, labels[:, 0]))
        corrections, logits = self.head([level.float() for level in levels], times, labels)
        changes = self.as_image(corrections.flatten(0, 1)).unflatten(0, labels.shape)
        corrected = self.as_image(output)[:, None] + changes
        return [self.as_noise(corrected, x[:, None], times), logits]

    def training_losses(
        self, x: Tensor, noise: Tensor, times: Tensor, labels: Tensor, unlabelled: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Every example keeps its label, since "no class" is the frozen UNet's own prediction."""
        noisy = self.schedule.add_noise(x, noise, times)
        predicted, logits = self.predict_and_classify(noisy, times, labels[:, None])
        errors = self.squared_errors(predicted[:, 0], noise, times)
        return errors, errors + F.cross_entropy(logits.float(), labels, reduction="none")
