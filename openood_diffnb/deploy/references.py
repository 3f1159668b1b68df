"""The training images that `explain` shows beside an image."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ..classifiers.base import Classifier
from ..core.errors import DiffNBError
from ..core.files import Tensors
from ..data.cropping import Crop
from ..data.decoding import to_rgb
from ..data.images import ImageSet
from ..data.pixels import resize, to_pixels

THUMBNAIL_SIZE = 32


@dataclass(frozen=True)
class Shown:
    """An image, with the classifier's class and confidence."""

    path: str
    pixels: Tensor
    pred: int
    belief: float

    @classmethod
    def of(cls, path: str, pixels: Tensor, classifier: Classifier) -> Shown:
        pred, belief = classifier.predict(pixels[None])
        return cls(path, pixels, int(pred), float(belief))


@dataclass(frozen=True)
class References:
    """Where each image's file was, and only on request a `gallery` of copies.

    The gallery has their `pixels` (shrunk), and the classifier's `pred` and `belief`.
    """

    paths: list[str | None] = field(default_factory=list)
    gallery: Tensors = field(default_factory=dict)

    @classmethod
    def of(cls, images: ImageSet, classifier: Classifier, thumbnails: bool) -> References:
        paths = [
            str(Path(source).absolute()) if isinstance(source, str | os.PathLike) else None
            for source in images.sources
        ]
        if not thumbnails:
            return cls(paths if any(paths) else [])
        size = [min(THUMBNAIL_SIZE, *classifier.shape)] * 2
        pixels = images.map(lambda batch: to_pixels(resize(batch / 255, size)), "Thumbnails")
        pred, belief = images.map(lambda x: torch.column_stack(classifier.predict(x)), "Classes").T
        return cls(paths, {"pixels": pixels, "pred": pred.long(), "belief": belief})

    def __bool__(self) -> bool:
        return bool(self.paths or self.gallery)

    def show(self, rows: list[int], crop: Crop, classifier: Classifier) -> list[Shown]:
        """Those of the images that can still be found, as files or else as thumbnails."""
        found = []
        for row in rows:
            path = (self.paths[row] if self.paths else None) or ""
            try:
                found.append(Shown.of(path, crop(to_rgb(path)), classifier))
            except DiffNBError:  # it has moved since the fit
                if self.gallery:
                    pixels, pred, belief = (
                        self.gallery[k][row] for k in ("pixels", "pred", "belief")
                    )
                    found.append(Shown(path, pixels, int(pred), float(belief)))
        return found
