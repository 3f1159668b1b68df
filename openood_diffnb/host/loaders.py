"""The images behind OpenOOD's data loaders, read with our list reader and our decoder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from ..core.errors import DiffNBError
from ..data.images import ImageSet, to_pixels
from ..data.lists import parse_lines
from ..data.normalization import Normalization


class Preprocessing:
    """One of OpenOOD's test transforms, with its normalisation taken off again.

    The API hands a postprocessor no normalisation, so it is measured on a black and a white image.
    """

    def __init__(self, transform: Callable[[Image.Image], Tensor]) -> None:
        self.transform = transform
        black, white = (transform(Image.new("RGB", (64, 64), c)) for c in ("black", "white"))
        self.size = black.shape[-1]
        low, high = (image[:, self.size // 2, self.size // 2].double() for image in (black, white))
        mean, std = (
            tuple(v.round(decimals=5).tolist()) for v in (low / (low - high), 1 / (high - low))
        )
        self.normalization = Normalization(mean, std)
        self._mean, self._std = torch.tensor([mean, std])[..., None, None]

    def to_pixels(self, data: Tensor) -> Tensor:
        return to_pixels(data.cpu() * self._std + self._mean)

    def __call__(self, image: Image.Image) -> Tensor:
        return self.to_pixels(self.transform(image))


def listed_images(loader: Any, labelled: bool, augmented: bool = False) -> ImageSet:
    """The loader's images in the order of its list, under its own test transform.

    An `augmented` loader keeps that transform beside its random one.
    """
    dataset = loader.dataset
    if not hasattr(dataset, "imglist"):
        raise DiffNBError(f"this needs a loader of OpenOOD's ImglistDataset, not {type(dataset)}")
    classes = dataset.num_classes if labelled else None
    preprocessing = Preprocessing(
        dataset.transform_aux_image if augmented else dataset.transform_image
    )
    lines = dataset.imglist[: len(dataset)]
    return parse_lines(
        lines, f"the list of {dataset.name}", Path(dataset.data_dir), preprocessing, classes
    )
