"""Adding classes to a pretrained unconditional UNet: low-rank updates, and a head.

Both start at exactly the pretrained model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..core.files import Tensors
from ..networks import Card
from .head import HeadDenoiser
from .unet import UNetDenoiser

LABEL_GAIN = 30


class LowRankUpdate(nn.Module):
    """W + B A, with B starting at zero (Hu et al. 2022)."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.up @ self.down).view(weight.shape)


class LabelGain(nn.Module):
    """Makes a zeroed label table learn faster than the updates, or the classes stay unused."""

    def forward(self, table: Tensor) -> Tensor:
        return LABEL_GAIN * table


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


def attach(
    kind: str, size: int, unet: Any, scheduler: Any, card: Card, source: str
) -> UNetDenoiser:
    """Freeze `unet` and give it an untrained add-on, whose width or rank is `size`."""
    unet.requires_grad_(False)
    if kind == "head":
        return HeadDenoiser(unet, scheduler, card, source, size)
    add_low_rank(unet, size)
    add_label_table(unet, card.classes or 0)
    parametrize.register_parametrization(unet.class_embedding, "weight", LabelGain())
    return UNetDenoiser(unet, scheduler, card, source)


def trainable(denoiser: nn.Module) -> Tensors:
    return {name: weight for name, weight in denoiser.named_parameters() if weight.requires_grad}
