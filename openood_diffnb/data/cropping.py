"""From a picture of any size to the pixels that a model takes."""

import re
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..core.errors import DiffNBError

MAX_SIDE = 2048
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Shape = tuple[int, int]  # height and width
Size = int | Shape


def as_shape(size: Size) -> Shape:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def parse_size(given: Size | str) -> Size:
    """`224`, or a height and a width: `224x320`."""
    found = re.fullmatch(r"[(\[ ]*(\d+)(?:[ ,xX×]+(\d+))?[)\] ]*", str(given))
    sides = [int(side) for side in found.groups() if side] if found else [0]
    if not all(1 <= side <= MAX_SIDE for side in sides):
        raise DiffNBError(f"a size is like 224 or 224x320, up to {MAX_SIDE}, and not {given!r}")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def image_pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.asarray(image).transpose(2, 0, 1).copy())


class Transform(Protocol):
    """Gives uint8 pixels, 3 × H × W."""

    @property
    def shape(self) -> Shape: ...

    def __call__(self, image: Image.Image) -> Tensor: ...


@dataclass(frozen=True)
class Crop:
    """Resize, and cut out the centre. One number as `pre_size` is the short side's.

    By default it matches torchvision's `Resize` and `CenterCrop` of a PIL image, as in OpenOOD's
    tests. Other pipelines resize a tensor, or round an odd margin down.
    """

    size: Size
    pre_size: Size
    interpolation: Interpolation = "bilinear"
    resampler: Literal["pillow", "uint8", "float"] = "pillow"
    round_down: bool = False

    @classmethod
    def filling(cls, size: Size) -> Crop:
        """A square is cut from the centre, and any other shape is stretched to."""
        height, width = as_shape(size)
        return cls(height, height) if height == width else cls(size, size)

    @property
    def shape(self) -> Shape:
        return as_shape(self.size)

    def __call__(self, image: Image.Image) -> Tensor:
        if isinstance(self.pre_size, int):
            width, height = (int(self.pre_size * side / min(image.size)) for side in image.size)
        else:
            height, width = self.pre_size
        if image.size != (width, height):
            image = self._resized(image, height, width)
        if (height, width) != self.shape:
            halves = (height - self.shape[0]) / 2, (width - self.shape[1]) / 2
            top, left = (int(half // 1) if self.round_down else round(half) for half in halves)
            image = image.crop((left, top, left + self.shape[1], top + self.shape[0]))
        return image_pixels(image)

    def _resized(self, image: Image.Image, height: int, width: int) -> Image.Image:
        if self.resampler == "pillow":
            return image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        x = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
        x = x.float() if self.resampler == "float" else x
        smooth = self.interpolation != "nearest"
        x = F.interpolate(x, (height, width), mode=self.interpolation, antialias=smooth)
        return Image.fromarray(x[0].round().clamp(0, 255).byte().permute(1, 2, 0).numpy())
