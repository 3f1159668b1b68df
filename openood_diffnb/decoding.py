"""From an image file, or an image in memory, to RGB pixels of the wanted size."""

import os
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from .errors import DiffNBError

MAX_PIXELS = 64_000_000
MAX_ASPECT_RATIO = 100
PICTURE_FORMATS = ("PNG", "JPEG", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP")
ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
Interpolation = Literal["nearest", "bilinear", "bicubic"]


def to_rgb(source: ImageLike) -> Image.Image:
    """Decode a file, or convert an image in memory, to what a viewer would show."""
    if isinstance(source, np.ndarray | Tensor):
        return _as_displayed(_from_array(source))
    if isinstance(source, Image.Image):
        return _as_displayed(source)
    try:
        with Image.open(source, formats=PICTURE_FORMATS) as image:
            return _as_displayed(image)
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        reason = getattr(error, "strerror", None) or error
        raise DiffNBError(f"cannot read the image {source}: {reason}") from error


def _as_displayed(image: Image.Image) -> Image.Image:
    width, height = image.size
    if width * height > MAX_PIXELS or max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise DiffNBError(
            f"{width} × {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels "
            f"or of an aspect ratio of {MAX_ASPECT_RATIO}"
        )
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        image = _from_array(np.asarray(image) / 65535)
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _from_array(source: np.ndarray | Tensor) -> Image.Image:
    """Tensors are C × H × W and arrays H × W × C, unless only the other reading is possible."""
    array = source.detach().cpu().numpy() if isinstance(source, Tensor) else source
    if array.ndim == 3:
        first, last = (array.shape[axis] in (1, 3, 4) for axis in (0, 2))
        if first and (isinstance(source, Tensor) or not last):
            array = array.transpose(1, 2, 0)
        array = array[..., 0] if array.shape[2] == 1 else array
    if array.size == 0 or not (array.ndim == 2 or array.shape[2:] in ((3,), (4,))):
        raise DiffNBError(f"an array of shape {tuple(source.shape)} is not an image")
    if array.dtype == np.uint16:
        array = array / 65535
    if array.dtype != np.uint8:
        if array.dtype.kind != "f" or not -1e-3 <= array.min() <= array.max() <= 1 + 1e-3:
            raise DiffNBError(
                f"pixels must be uint8, uint16 or unnormalised floats in [0, 1]; these are "
                f"{array.dtype} from {array.min():g} to {array.max():g}"
            )
        array = (array * 255).round().astype(np.uint8)
    return Image.fromarray(array)


@dataclass(frozen=True)
class Crop:
    """Resize the short side to `pre_size` and cut out the centre, as OpenOOD's tests do.

    It matches torchvision's `Resize` and `CenterCrop`, which take seconds to import.
    """

    size: int
    pre_size: int
    interpolation: Interpolation = "bilinear"

    def __call__(self, image: Image.Image) -> Tensor:
        width, height = (int(self.pre_size * side / min(image.size)) for side in image.size)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        left, top = (round((side - self.size) / 2) for side in image.size)
        image = image.crop((left, top, left + self.size, top + self.size))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1)
