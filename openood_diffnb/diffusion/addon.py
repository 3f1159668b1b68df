"""Two small ways to add classes to a pretrained unconditional UNet.

Both start at exactly the pretrained model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize


class ClassHead(nn.Module):
    """eps(x_t, y) - eps(x_t), predicted from the frozen UNet's decoder activations.

    Training needs no backward pass through the UNet, and one pass serves every label. For
    "no class" the correction is zero, so the pretrained prediction is kept.
    """

    def __init__(self, unet: Any, classes: int, width: int) -> None:
        super().__init__()
        self.label_count = classes + 1
        channels = [tap.out_channels for tap in self.taps(unet)]
        self.reads = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(1, count), nn.Conv2d(count, width, 1)) for count in channels
        )
        self.mixes = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in channels)
        self.label = nn.Embedding(self.label_count, width)
        self.time = nn.Linear(1, width)
        self.summary = nn.Linear(width, width)
        self.modulations = nn.ModuleList(nn.Linear(width, 2 * width) for _ in channels)
        self.out = nn.Conv2d(width, unet.config.in_channels, 3, padding=1)
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    @staticmethod
    def taps(unet: Any) -> list[Any]:
        """The last residual block of each decoder level, from coarse to fine."""
        return [block.resnets[-1] for block in unet.up_blocks]

    def forward(self, activations: list[Tensor], times: Tensor, labels: Tensor) -> Tensor:
        """N × K labels give N × K × C × H × W corrections."""
        maps = [read(level) for read, level in zip(self.reads, activations, strict=True)]
        context = self.time(times[:, None] / 250) + self.summary(maps[0].mean((2, 3)))
        return torch.stack([self._correct(maps, context, label) for label in labels.T], 1)

    def _correct(self, maps: list[Tensor], context: Tensor, label: Tensor) -> Tensor:
        condition = F.silu(context + self.label(label))
        state = torch.zeros_like(maps[0])
        for level, mix, modulation in zip(maps, self.mixes, self.modulations, strict=True):
            scale, shift = modulation(condition)[..., None, None].chunk(2, 1)
            state = F.interpolate(state, level.shape[-2:])
            state = state + mix(F.silu((state + level) * (1 + scale) + shift))
        has_class = (label != self.label_count - 1).view(-1, 1, 1, 1)
        return self.out(F.silu(state)) * has_class / 4


class LowRankUpdate(nn.Module):
    """W + B A, with B starting at zero (Hu et al. 2022)."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view(weight.shape)


def add_label_table(unet: Any, classes: int) -> None:
    """Give an unconditional UNet a zeroed table, which is added to its time embedding."""
    width = unet.time_embedding.linear_2.out_features
    unet.class_embedding = nn.Embedding.from_pretrained(
        torch.zeros(classes + 1, width), freeze=False
    )
    unet.register_to_config(num_class_embeds=classes + 1)


def add_low_rank(unet: Any, rank: int) -> None:
    for layer in list(unet.modules()):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            parametrize.register_parametrization(layer, "weight", LowRankUpdate(layer.weight, rank))


def merge_low_rank(unet: Any) -> None:
    """Fold the updates into the weights, which leaves a plain conditional UNet."""
    for layer in list(unet.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")


def attach(unet: Any, kind: str, classes: int, size: int) -> ClassHead | None:
    """Freeze `unet` and give it an untrained add-on, whose width or rank is `size`."""
    unet.requires_grad_(False)
    if kind == "head":
        return ClassHead(unet, classes, size)
    add_low_rank(unet, size)
    add_label_table(unet, classes)
    return None
