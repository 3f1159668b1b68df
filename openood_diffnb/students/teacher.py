"""The first half of a denoiser with a head: diffusion as pretraining (Xiang et al. 2023)."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ..core.files import Tensors
from ..denoisers.tapped import UNetReader
from ..denoisers.unet import UNetDenoiser
from ..networks import Card
from .base import BACKBONE, HIDDEN, TURNS, Layout, Observer, Reading


class Teacher(Observer):
    def __init__(self, backbone: UNetDenoiser, layout: Layout, card: Card, source: str) -> None:
        super().__init__(layout, card, source)
        self.backbone, self.shape = backbone, backbone.shape
        self.reader = UNetReader(backbone, layout.timestep)
        with torch.no_grad():
            width = self.reader(torch.zeros(1, *self.shape))[1].shape[1]
        self.hidden = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, HIDDEN), nn.GELU())
        self.output = nn.Linear(HIDDEN, TURNS * self.classes)

    @property
    def max_batch(self) -> int:
        return self.limited(self.backbone.max_batch)

    @property
    def description(self) -> str:
        return f"fine-tuned diffusion denoiser {self.name_and_size}"

    def forward(self, x: Tensor) -> Reading:
        early, content = self.reader(x)
        hidden = self.hidden(content)
        return Reading(early, content, hidden, self.output(hidden))

    def freeze(self, levels: int) -> None:
        """Leave trainable only what the pass reaches, past the encoder's finest `levels`."""
        unet = self.backbone.unet
        # Older PyTorch crashes on the gradient of a group norm whose input needs none.
        first = [
            unet.conv_in,
            *unet.down_blocks[:levels],
            unet.down_blocks[levels].resnets[0].norm1,
        ]
        for part in (unet.time_embedding, unet.class_embedding, *(first if levels else ())):
            if part is not None:
                part.requires_grad_(False)
        self.eval()(torch.zeros(1, *self.shape)).logits.sum().backward()
        for weight in self.parameters():
            weight.requires_grad_(weight.grad is not None).grad = None

    def own_weights(self) -> Tensors:
        return {k: v for k, v in self.state_dict().items() if not k.startswith("backbone.")}

    def write(self, folder: Path) -> None:
        self.backbone.write(folder / BACKBONE)
        super().write(folder)
