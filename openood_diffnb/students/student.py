"""A small ResNet that stands in for a teacher."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..networks import Card
from .base import HIDDEN, TURNS, Layout, Observer, Reading

# Images per pass, times their pixels.
CPU_PIXELS, GPU_PIXELS = 64 * 32**2, 1024 * 32**2


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width), _convolution(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(F.relu(self.first(x))))


class Student(Observer):
    """Each level is a convolution and its residual `blocks`. All but the first halve the size."""

    def __init__(self, layout: Layout, card: Card, source: str) -> None:
        super().__init__(layout, card, source)
        self.levels, width = nn.ModuleList(), 3
        for wider, blocks in zip(layout.widths, layout.blocks, strict=True):
            entry = _convolution(width, wider, stride=2 if self.levels else 1)
            rest = (_Block(wider) for _ in range(blocks))
            self.levels.append(nn.Sequential(entry, nn.ReLU(), *rest))
            width = wider
        self.output = nn.Linear(width, TURNS * self.classes)
        estimate = nn.Linear(width, 2 * HIDDEN), nn.GELU(), nn.Linear(2 * HIDDEN, HIDDEN)
        self.hidden = nn.Sequential(*(estimate if layout.taught else ()))

    @property
    def max_batch(self) -> int:
        pixels = GPU_PIXELS if self.device.type == "cuda" else CPU_PIXELS
        return self.limited(pixels // self.layout.size**2)

    @property
    def description(self) -> str:
        # Only a teacher's recipe has a timestep.
        taught = any("timestep" in recipe for recipe in self.card.recipes)
        origin = "taught by a diffusion model" if taught else "no diffusion model"
        return f"student {self.name_and_size}, {origin}"

    def forward(self, x: Tensor) -> Reading:
        maps = [x.contiguous(memory_format=torch.channels_last)]
        for level in self.levels:
            maps.append(level(maps[-1]))
        content = maps[-1].float().mean((2, 3))
        with torch.autocast(x.device.type, enabled=False):  # the heads cost nothing in float32
            return Reading(maps[1:-1], content, self.hidden(content), self.output(content))
