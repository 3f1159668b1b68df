"""The training images that `explain` shows beside an image."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ..classifiers.base import Classifier
from ..core.errors import DiffNBError
from ..core.files import Tensors
from ..data.decoding import Crop, to_rgb
from ..data.images import ImageSet, resize, to_pixels

THUMBNAIL_SIZE = 32


@dataclass(frozen=True)
class References:
    """Where each image's file was, and only on request a `gallery` of copies.

    The gallery has their `pixels` (shrunk), and the classifier's `pred` and `belief`.
    """

    paths: list[str | None] = field(default_factory=list)
    gallery: Tensors = field(default_factory=dict)

    @classmethod
    def of(cls, images: ImageSet, classifier: Classifier, thumbnails: bool) -> "References":
        paths = [
            str(Path(source).absolute()) if isinstance(source, str | os.PathLike) else None
            for source in images.sources
        ]
        if not thumbnails:
            return cls(paths if any(paths) else [])
        size = [min(THUMBNAIL_SIZE, classifier.size)] * 2
        pixels = images.map(lambda batch: to_pixels(resize(batch / 255, size)), "Thumbnails")
        pred, belief = images.map(lambda x: torch.column_stack(classifier.predict(x)), "Classes").T
        return cls(paths, {"pixels": pixels, "pred": pred.long(), "belief": belief})

    def __bool__(self) -> bool:
        return bool(self.paths or self.gallery)

    def show(self, rows: list[int], crop: Crop, classifier: Classifier) -> list[tuple[Tensor, ...]]:
        """The pixels, class and confidence of those of the images that can still be found."""
        if self.gallery:
            return [
                tuple(self.gallery[k][row] for k in ("pixels", "pred", "belief")) for row in rows
            ]
        found = []
        for path in filter(None, (self.paths[row] for row in rows)):
            try:
                pixels = crop(to_rgb(path))
            except DiffNBError:  # it has moved since the fit
                continue
            found.append((pixels, *(x[0] for x in classifier.predict(pixels[None]))))
        return found
