"""Images as the rest of the package sees them: uint8 RGB tensors, N × 3 × H × W."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .decoding import Crop, ImageLike, to_rgb
from .errors import DiffNBError
from .hashing import digest
from .runtime import shared_map

READ_CHUNK = 256
REMEMBERED_BYTES = 1 << 30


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
    decoded: dict[str, Tensor] | None = None  # by name; see `remembering`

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
        if self.decoded and self.names[row] in self.decoded:
            return self.decoded[self.names[row]]
        try:
            pixels = self.transform(to_rgb(self.source(row)))
        except DiffNBError as error:
            if self.listing is None:
                raise
            raise DiffNBError(f"{self.listing.name}, line {self.lines[row]}: {error}") from error
        if self.decoded is not None and len(self.decoded) * pixels.numel() < REMEMBERED_BYTES:
            self.decoded[self.names[row]] = pixels
        return pixels

    def map(
        self, function: Callable[[Tensor], Tensor], description: str, chunk: int = READ_CHUNK
    ) -> Tensor:
        """One row of `function` per image, on the CPU. The processes share the work."""

        def work(rows: range) -> Tensor:
            return function(self.read(rows)).cpu()

        return torch.cat(list(shared_map(work, len(self), chunk, description)))

    def remembering(self) -> "ImageSet":
        """For several passes: this copy and its selections keep a gigabyte of decoded images."""
        return replace(self, decoded={})

    def select(self, rows: Iterable[int]) -> "ImageSet":
        kept = list(rows)
        columns = ("sources", "names", "labels", "lines")
        filled = {name: values for name in columns if (values := getattr(self, name))}
        chosen: dict[str, Any] = {k: [values[i] for i in kept] for k, values in filled.items()}
        return replace(self, **chosen)

    def cropped(self, crop: Crop) -> "ImageSet":
        return replace(self, transform=crop, decoded=None)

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
        chunks = shared_map(lambda rows: digest(self.read(rows)), len(self), READ_CHUNK, "Reading")
        return digest(list(chunks), list(self.labels))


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
