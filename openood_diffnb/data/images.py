"""Images as the rest of the package sees them: uint8 RGB tensors, N × 3 × H × W."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.hashing import image_digests
from ..core.processes import shared_map
from .cropping import Crop, Transform
from .decoding import ImageLike, to_rgb

OOD = -1  # the label of an image that is known to be out of distribution
CHUNK_IMAGES, CHUNK_PIXELS = 256, 2**22
REMEMBERED_BYTES = 1 << 28


@dataclass(frozen=True)
class Listing:
    """The list that names a set's images, and the folder in which its paths start."""

    name: str
    folder: Path


@dataclass(frozen=True)
class Memory:
    """By name, the identity of each image that has been read, and the pixels while they fit."""

    digests: dict[str, bytes] = field(default_factory=dict)
    pixels: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class ImageSet:
    """Images that are decoded only when read. `labels` is None if their classes are unknown."""

    sources: Sequence[Any]
    names: Sequence[str]
    labels: Sequence[int] | None
    transform: Transform
    listing: Listing | None = None
    lines: Sequence[int] = ()  # each image's line in the listing
    memory: Memory | None = None

    @classmethod
    def from_pixels(cls, pixels: Tensor, labels: Iterable[int] | None = None) -> ImageSet:
        numbers = None if labels is None else [int(label) for label in labels]
        names = [f"image {row}" for row in range(len(pixels))]
        return cls(
            pixels.unbind(), names, numbers, Crop.filling((pixels.shape[2], pixels.shape[3]))
        )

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
        chosen = range(len(self)) if rows is None else rows
        return torch.from_numpy(np.stack([self._read(row).numpy() for row in chosen]))

    def source(self, row: int) -> ImageLike:
        if self.listing is None:
            return self.sources[row]
        return os.path.join(self.listing.folder, self.sources[row])  # noqa: PTH118 (for speed)

    def _read(self, row: int) -> Tensor:
        if self.memory and self.names[row] in self.memory.pixels:
            return self.memory.pixels[self.names[row]]
        try:
            pixels = self.transform(to_rgb(self.source(row)))
        except DiffNBError as error:
            if self.listing is None:
                raise
            raise DiffNBError(f"{self.listing.name}, line {self.lines[row]}: {error}") from error
        if self.memory and len(self.memory.pixels) * pixels.numel() < REMEMBERED_BYTES:
            self.memory.pixels[self.names[row]] = pixels
        return pixels

    def scan[T](
        self,
        work: Callable[[Tensor, range], T],
        description: str,
        chunk: int | None = None,
        show: bool = True,
    ) -> Iterator[T]:
        """`work` on the pixels and the rows of each chunk. The processes share the work."""
        memory = self.memory

        def load(rows: range) -> tuple[Tensor, list[bytes]]:
            pixels = self.read(rows)
            return pixels, image_digests(pixels) if memory else []

        def named_work(loaded: tuple[Tensor, list[bytes]], rows: range) -> tuple[Any, T]:
            return dict(zip(self.names[rows.start : rows.stop], loaded[1], strict=False)), work(
                loaded[0], rows
            )

        size = chunk or self.chunk
        for digests, result in shared_map(load, named_work, len(self), size, description, show):
            if memory:
                memory.digests.update(digests)
            yield result

    def map(
        self, function: Callable[[Tensor], Tensor], description: str, chunk: int | None = None
    ) -> Tensor:
        """One row of `function` per image, on the CPU."""
        return self.map_rows(lambda pixels, _: function(pixels), description, chunk)

    def map_rows(
        self,
        function: Callable[[Tensor, range], Tensor],
        description: str,
        chunk: int | None = None,
    ) -> Tensor:
        """The same, for a function that is also told which rows it has."""

        def work(pixels: Tensor, rows: range) -> tuple[range, Tensor]:
            values = function(pixels, rows).cpu()
            require_finite(values, self.names[rows.start : rows.stop], f"{description}: a value")
            return rows, values

        whole = torch.empty(0)
        for rows, values in self.scan(work, description, chunk):
            if not rows.start:  # filled in place, so that no row is held twice
                whole = values.new_empty(len(self), *values.shape[1:])
            whole[rows.start : rows.stop] = values
        return whole

    @property
    def image_bytes(self) -> int:
        return 3 * self.transform.shape[0] * self.transform.shape[1]

    @property
    def chunk(self) -> int:
        return max(1, min(CHUNK_IMAGES, 3 * CHUNK_PIXELS // self.image_bytes))

    def remembering(self) -> ImageSet:
        """For several passes: this copy and its selections share a `Memory`."""
        return self if self.memory else replace(self, memory=Memory())

    @property
    def is_cheap_to_identify(self) -> bool:
        """Whether `digests` will make no image be decoded a second time."""
        fits = len(self) * self.image_bytes <= REMEMBERED_BYTES
        return self.memory is not None and (fits or set(self.names) <= self.memory.digests.keys())

    def select(self, rows: Iterable[int]) -> ImageSet:
        kept = list(rows)
        columns = ("sources", "names", "labels", "lines")
        filled = {name: values for name in columns if (values := getattr(self, name))}
        chosen: dict[str, Any] = {k: [values[i] for i in kept] for k, values in filled.items()}
        return replace(self, **chosen)

    def cropped(self, crop: Transform) -> ImageSet:
        return replace(self, transform=crop, memory=None)

    def spread_rows(self, limit: int) -> list[int]:
        """At most `limit` rows, evenly spaced within the classes, however the list is ordered."""
        by_class = np.argsort(self.labels or np.zeros(len(self)), kind="stable")
        count = min(limit, len(self))
        return by_class[np.arange(count) * len(self) // count].tolist()

    def sample(self, limit: int) -> ImageSet:
        """At most `limit` images, sorted by class. Large classes give way to rare ones."""
        labels = np.array(self.labels or np.zeros(len(self), int))
        groups = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
        by_size = sorted(range(len(groups)), key=lambda label: len(groups[label]))
        for done, label in enumerate(by_size):
            rows, count = groups[label], min(len(groups[label]), limit // (len(groups) - done))
            groups[label] = rows[np.arange(count) * len(rows) // max(count, 1)]
            limit -= count
        return self.select(np.concatenate(groups).tolist())

    def spread(self, limit: int) -> ImageSet:
        return self if len(self) <= limit else self.select(self.spread_rows(limit))

    def digests(self) -> list[bytes]:
        """Each image's identity, from its pixels. Every process must call it."""
        known = self.remembering()
        assert known.memory is not None
        found = known.memory.digests
        unread = known.select(row for row, name in enumerate(self.names) if name not in found)
        for _ in unread.scan(lambda *_: None, "Reading"):
            pass
        return [found[name] for name in self.names]


def require_finite(values: Tensor, names: Sequence[str], what: str) -> None:
    rows = values.reshape(len(values), -1)
    if len(places := (~rows.isfinite()).nonzero()):
        row, column = places[0].tolist()
        raise DiffNBError(f"{what} of {names[row]} is {rows[row, column]}; the run cannot go on")
