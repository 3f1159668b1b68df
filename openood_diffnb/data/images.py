"""Images as the rest of the package sees them: uint8 RGB tensors, N × 3 × H × W."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.hashing import image_digests
from ..core.processes import shared_map
from .decoding import Crop, ImageLike, to_rgb

OOD = -1  # the label of an image that is known to be out of distribution
READ_CHUNK = 256
REMEMBERED_BYTES = 1 << 30


@dataclass(frozen=True)
class Listing:
    """The list that names a set's images, and the folder in which its paths start."""

    name: str
    folder: Path


@dataclass(frozen=True)
class ImageSet:
    """Images that are decoded only when read. `labels` is None if their classes are unknown."""

    sources: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[int] | None
    transform: Callable[[Image.Image], Tensor]
    listing: Listing | None = None
    lines: Sequence[int] = ()  # each image's line in the listing
    decoded: dict[str, Tensor] | None = None  # by name; see `remembering`

    @classmethod
    def from_pixels(cls, pixels: Tensor, labels: Iterable[int] | None = None) -> "ImageSet":
        numbers = None if labels is None else [int(label) for label in labels]
        names = [f"image {row}" for row in range(len(pixels))]
        size = pixels.shape[-1]
        return cls(pixels.unbind(), names, numbers, Crop(size, size))

    def __len__(self) -> int:
        return len(self.sources)

    def require_labels(self) -> Sequence[int]:
        if self.labels is None:
            first = min(self.names, key=lambda name: len(Path(name).parts))
            raise DiffNBError(
                f"this needs labels, or one subfolder per class, but {first} is in none"
            )
        return self.labels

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
        return self.map_rows(lambda pixels, _: function(pixels), description, chunk)

    def map_rows(
        self, function: Callable[[Tensor, range], Tensor], description: str, chunk: int
    ) -> Tensor:
        """The same, for a function that is also told which rows it has."""

        def work(rows: range) -> Tensor:
            values = function(self.read(rows), rows).cpu()
            require_finite(values, self.names[rows.start : rows.stop], f"{description}: a value")
            return values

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
        by_class = np.argsort(self.labels or np.zeros(len(self)), kind="stable")
        count = min(limit, len(self))
        return by_class[np.arange(count) * len(self) // count].tolist()

    def sample(self, limit: int) -> "ImageSet":
        """At most `limit` images, sorted by class. Large classes give way to rare ones."""
        labels = np.array(self.labels or np.zeros(len(self), int))
        groups = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        by_size = sorted(range(len(groups)), key=lambda label: len(groups[label]))
        for done, label in enumerate(by_size):
            rows, count = groups[label], min(len(groups[label]), limit // (len(groups) - done))
            groups[label] = rows[np.arange(count) * len(rows) // max(count, 1)]
            limit -= count
        return self.select(np.concatenate(groups).tolist())

    def spread(self, limit: int) -> "ImageSet":
        return self if len(self) <= limit else self.select(self.spread_rows(limit))

    def digests(self) -> list[bytes]:
        """Each image's identity, from its pixels. The processes share the work."""

        def work(rows: range) -> list[bytes]:
            return image_digests(self.read(rows))

        chunks = shared_map(work, len(self), READ_CHUNK, "Reading")
        return [name for chunk in chunks for name in chunk]


def require_finite(values: Tensor, names: Sequence[str], what: str) -> None:
    rows = values.reshape(len(values), -1)
    if len(places := (~rows.isfinite()).nonzero()):
        row, column = places[0].tolist()
        raise DiffNBError(f"{what} of {names[row]} is {rows[row, column]}; the run cannot go on")


def to_pixels(unit: Tensor) -> Tensor:
    """Floats in [0, 1] to uint8."""
    return (unit.clamp(0, 1) * 255).round().to(torch.uint8)


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    """Resize float images, with antialiasing."""
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    return torch.nn.functional.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def require_picture_name(path: Path) -> None:
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise DiffNBError(f"{path} needs the extension of a picture, such as .png")


def save_grid(pixels: Tensor, path: Path, columns: int) -> None:
    from torchvision.utils import save_image

    path.parent.mkdir(parents=True, exist_ok=True)
    save_image(pixels / 255, path, nrow=columns, pad_value=1)
