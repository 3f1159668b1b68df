"""From an image file, or an image in memory, to the RGB picture that it shows."""

import io
import os
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
from torch import Tensor

from ..core.errors import DiffNBError

MAX_PIXELS = 64_000_000
MAX_ASPECT_RATIO = 100
# Pillow knows these, but hands them to another program or cannot decode them.
NOT_PICTURES = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IPTC"}
ImageLike = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | Tensor
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@cache
def picture_formats() -> tuple[str, ...]:
    Image.preinit()  # puts the common formats first
    Image.init()
    return tuple(name for name in Image.ID if name not in NOT_PICTURES)


def to_rgb(source: ImageLike) -> Image.Image:
    """Decode a file, or convert an image in memory, to what a viewer would show."""
    if isinstance(source, np.ndarray | Tensor):
        return _as_displayed(_from_array(source))
    if not (isinstance(source, str | os.PathLike | bytes | Image.Image) or hasattr(source, "read")):
        raise DiffNBError(f"a {type(source).__name__} is not an image, an array or a path")
    try:
        if isinstance(source, Image.Image):
            return _as_displayed(source)
        # Given a path, Pillow maps an uncompressed TIFF into memory and garbles a rotated one.
        with _opened(source) as file, Image.open(file, formats=picture_formats()) as image:
            return _as_displayed(image)
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        name = f" {source}" if isinstance(source, str | os.PathLike) else ""
        unknown = isinstance(error, Image.UnidentifiedImageError)
        reason = (
            "it is in no known format" if unknown else getattr(error, "strerror", None) or error
        )
        raise DiffNBError(f"cannot read the image{name}: {reason}") from error


def _opened(source: str | os.PathLike[str] | bytes | BinaryIO) -> AbstractContextManager[BinaryIO]:
    if isinstance(source, str | os.PathLike):
        return open(source, "rb")  # noqa: PTH123 (pathlib adds a tenth to a small image)
    return nullcontext(io.BytesIO(source) if isinstance(source, bytes) else source)


def _as_displayed(image: Image.Image) -> Image.Image:
    width, height = image.size
    if width * height > MAX_PIXELS or max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise DiffNBError(
            f"{width} × {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels "
            f"or of an aspect ratio of {MAX_ASPECT_RATIO}"
        )
    image.load()
    turn = None
    with suppress(Exception):  # broken metadata does not make the pixels wrong
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode.startswith("I"):  # deep grey, which `convert` would clip and not scale
        image = _from_array(_deep_grey(image))
    elif image.mode == "F":
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image if turn is None else image.transpose(turn)


def _deep_grey(image: Image.Image) -> np.ndarray:
    """Values in [0, 1], by the depth that the file declares."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    sixteen = image.mode != "I" or image.format in ("PNG", "PPM")
    (bits, *_) = tags.get(ExifTags.Base.BitsPerSample, [16 if sixteen else 32])
    if bits > 16 or not sixteen:
        raise DiffNBError(
            f"its pixels are signed or 32-bit integers (here {values.min()} to {values.max()}), "
            "which does not say what white is; save it with 8 or 16 bits"
        )
    white = np.max(tags.get(ExifTags.Base.MaxSampleValue, 2**bits - 1))
    return np.minimum(values / max(white, 1), 1)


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
