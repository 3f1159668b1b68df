"""Images as the rest of the package sees them: uint8 RGB tensors, N × 3 × H × W."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from .errors import DiffNBError
from .runtime import shared_map
from .storage import digest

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


@dataclass(frozen=True)
class Listing:
    """The list that names a set's images, and the folder in which its paths start."""

    name: str
    folder: Path


@dataclass(frozen=True)
class ImageSet:
    """Labelled images that are decoded only when read. The label of an OOD image is -1."""

    sources: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[int]
    transform: Callable[[Image.Image], Tensor]
    listing: Listing | None = None
    lines: Sequence[int] = ()  # each image's line in the listing

    @classmethod
    def from_pixels(cls, pixels: Tensor, labels: Iterable[int] | None = None) -> "ImageSet":
        labels = [-1] * len(pixels) if labels is None else labels
        names = [f"image {row}" for row in range(len(pixels))]
        size = pixels.shape[-1]
        return cls(pixels.unbind(), names, [int(label) for label in labels], Crop(size, size))

    def __len__(self) -> int:
        return len(self.sources)

    def read(self, rows: Iterable[int] | None = None) -> Tensor:
        return torch.stack([self._read(i) for i in (range(len(self)) if rows is None else rows)])

    def source(self, row: int) -> ImageLike:
        return self.listing.folder / self.sources[row] if self.listing else self.sources[row]

    def _read(self, row: int) -> Tensor:
        try:
            return self.transform(to_rgb(self.source(row)))
        except DiffNBError as error:
            if self.listing is None:
                raise
            raise DiffNBError(f"{self.listing.name}, line {self.lines[row]}: {error}") from error

    def select(self, rows: Iterable[int]) -> "ImageSet":
        kept = list(rows)
        columns = ("sources", "names", "labels", "lines")
        filled = {name: values for name in columns if (values := getattr(self, name))}
        chosen: dict[str, Any] = {k: [values[i] for i in kept] for k, values in filled.items()}
        return replace(self, **chosen)

    def cropped(self, crop: Crop) -> "ImageSet":
        return replace(self, transform=crop)

    def spread_rows(self, limit: int) -> list[int]:
        """At most `limit` rows, evenly spaced within the classes, however the list is ordered."""
        by_class = np.argsort(self.labels, kind="stable")
        count = min(limit, len(self))
        return by_class[np.arange(count) * len(self) // count].tolist()

    def spread(self, limit: int) -> "ImageSet":
        return self if len(self) <= limit else self.select(self.spread_rows(limit))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the pixels and labels. Computing it also proves that every image reads."""
        chunks = shared_map(lambda rows: digest(self.read(rows)), len(self), 256, "Reading")
        return digest(list(chunks), list(self.labels))


def is_image_name(path: Path) -> bool:
    suffix = path.suffix.lower()
    # Pillow cannot decode HEIC by itself; such files are to be reported, not skipped.
    return Image.registered_extensions().get(suffix) in PICTURE_FORMATS or suffix in (
        ".heic",
        ".heif",
    )


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth, sorted. Hidden files and other file types are passed over."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder, onerror=_reraise, followlinks=True):
        folders[:] = filter(is_visible, folders)
        found += filter(is_image_name, (Path(parent, name) for name in files if is_visible(name)))
    return sorted(found)


def _reraise(error: OSError) -> None:
    raise error


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def read_class_folders(folder: Path, crop: Crop) -> tuple[ImageSet, list[str]]:
    """One subfolder per class, and the class names.

    Classes are numbered in the order of their names, as by torchvision's `ImageFolder`.
    """
    if not folder.is_dir():
        raise DiffNBError(f"{folder} is not a folder")
    paths = find_images(folder)
    if loose := [path for path in paths if path.parent == folder]:
        raise DiffNBError(f"{folder} needs one subfolder per class, but {loose[0]} is in none")
    owners = [path.relative_to(folder).parts[0] for path in paths]
    classes = sorted(set(owners))
    if not classes:
        raise DiffNBError(f"{folder} holds no images; it needs one subfolder per class")
    numbers = {name: number for number, name in enumerate(classes)}
    return ImageSet(paths, [str(p) for p in paths], [numbers[o] for o in owners], crop), classes


def to_pixels(unit: Tensor) -> Tensor:
    """Floats in [0, 1] to uint8."""
    return (unit.clamp(0, 1) * 255).round().to(torch.uint8)


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    """Resize float images, with antialiasing."""
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    return torch.nn.functional.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def save_grid(pixels: Tensor, path: Path, columns: int) -> None:
    from torchvision.utils import save_image

    path.parent.mkdir(parents=True, exist_ok=True)
    save_image(pixels / 255, path, nrow=columns, pad_value=1)
