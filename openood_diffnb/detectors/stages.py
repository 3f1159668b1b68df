"""The costly parts of a method, in a form whose results a caller can reuse."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache as memoized
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from ..classifiers.base import Outputs
from ..core.cache import Cache
from ..core.code import Versioned
from ..core.files import Tensors
from ..core.hashing import digest, image_digests
from ..core.options import Options
from ..data.images import ImageSet


@dataclass(frozen=True, eq=False)
class Stage(Versioned):
    """A function that can see only its fields and its arguments, so those and its code name it."""

    cache: Cache | None = field(default=None, kw_only=True)  # set by `reusing`, never by a method

    def _parts(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self) if each.name != "cache"]

    @cached_property
    def fingerprint(self) -> str:
        plain = (p.model_dump() if isinstance(p, Options) else p for p in self._parts())
        return digest(self.code_digest, *(getattr(part, "fingerprint", part) for part in plain))

    @property
    def uses_classifier(self) -> bool:
        parts = self._parts()
        return any(isinstance(p, Outputs) or getattr(p, "uses_classifier", False) for p in parts)


class ImageStage(Stage, ABC):
    """One float vector for each image, and for its row of any further arguments."""

    is_stored: ClassVar[bool] = True

    @abstractmethod
    def compute(self, pixels: Tensor, *columns: Any) -> Tensor: ...

    def __call__(self, pixels: Tensor, *columns: Tensor) -> Tensor:
        if self.cache is None or not self.is_stored:
            return self.compute(pixels, *columns).to(pixels.device)
        rows = zip(image_digests(pixels), *(column.tolist() for column in columns), strict=True)
        names = [name + (bytes.fromhex(digest(more)[:16]) if more else b"") for name, *more in rows]

        def compute(missing: list[int]) -> Tensor:
            return self.compute(pixels[missing], *(column[missing] for column in columns))

        found = self.cache.rows(type(self).__name__, self.fingerprint, names, compute)
        return found.to(pixels.device)


class SetStage(Stage, ABC):
    """Named tensors for whole sets of images and their labels. Every process must call it."""

    @abstractmethod
    def compute(self, *sets: Any) -> Tensors: ...

    def __call__(self, *sets: ImageSet) -> Tensors:
        if self.cache is None:
            return self.compute(*sets)
        sets = tuple(images.remembering() for images in sets)
        compute = memoized(lambda: self.compute(*sets))
        if not all(images.is_cheap_to_identify for images in sets):
            compute()  # its one pass over the images gives their identities too
        contents = (part for images in sets for part in (b"".join(images.digests()), images.labels))
        return self.cache.tensors(type(self).__name__, digest(self.fingerprint, *contents), compute)


def reusing[T](
    holder: T, cache: Cache | None, wanted: Callable[[Stage], bool] = lambda _: True
) -> T:
    """A copy of a detector or a stage in which the `wanted` stages, at any depth, use `cache`."""
    twin = copy.copy(holder)
    for name, part in vars(holder).items():
        if isinstance(part, Stage):
            vars(twin)[name] = reusing(part, cache, wanted)
    if isinstance(twin, Stage) and wanted(twin):
        vars(twin)["cache"] = cache
    return twin
