"""From what a user hands to `fit` and `score` to image sets and a wrapped classifier."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..data.decoding import Crop, ImageLike, to_rgb
from ..data.folders import find_images, read_folder
from ..data.images import ImageSet
from ..data.normalization import Normalization, NormalizationLike, parse_normalization

Images = ImageLike | Iterable[ImageLike]
SIZE_SAMPLE = 20
_UNCROPPED = Crop(1, 1)  # until the classifier's size is known


def _is_one(images: Images) -> bool:
    if not isinstance(images, np.ndarray | Tensor):
        return isinstance(images, str | os.PathLike | bytes | Image.Image) or hasattr(
            images, "read"
        )
    shape = images.shape
    if len(shape) != 3:
        return len(shape) < 3
    if isinstance(images, np.ndarray) and shape[0] in (3, 4) and shape[2] not in (1, 3, 4):
        raise DiffNBError(
            f"an array of shape {shape} could be {shape[0]} grey images, or one image with its "
            "channels first; give a list of H × W arrays, or one H × W × C array"
        )
    return bool({shape[0], shape[2]} & {1, 3, 4})


def as_image_set(images: Images, crop: Crop = _UNCROPPED) -> ImageSet:
    """One image or many, in memory or on disk. A folder stands for all the images below it."""
    items: Any = [images] if _is_one(images) else images
    sources: list[Any] = []
    seen: set[object] = set()
    for item in items:
        if isinstance(item, str | os.PathLike) and Path(item).is_dir():
            if not (found := find_images(Path(item), seen)) and not find_images(Path(item)):
                raise DiffNBError(f"{item} holds no images")
            sources += map(str, found)
        elif isinstance(item, str | os.PathLike | bytes | Image.Image | np.ndarray | Tensor):
            sources.append(item)
        elif hasattr(item, "read"):
            sources.append(item.read())
        else:
            raise DiffNBError(f"a {type(item).__name__} is not an image, an array or a path")
    names = [
        os.fspath(source) if isinstance(source, str | os.PathLike) else f"image {row}"
        for row, source in enumerate(sources)
    ]
    return ImageSet(sources, names, None, crop)


def training_set(images: Images, labels: Sequence[int] | None) -> tuple[ImageSet, list[str]]:
    """The images with any labels, and the class names if they came from folders."""
    if labels is None and isinstance(images, str | os.PathLike):
        return read_folder(Path(images), _UNCROPPED)
    if not len(found := as_image_set(images)):
        raise DiffNBError("there are no training images")
    if labels is None:
        return found, []
    if len(labels) != len(found) or min(labels) < 0:
        raise DiffNBError(f"{len(found)} images need as many labels from 0 up, not {len(labels)}")
    return ImageSet(found.sources, found.names, [int(y) for y in labels], _UNCROPPED), []


def choose_preprocessing(
    net: nn.Module, train: ImageSet, normalization: NormalizationLike | None, size: int | None
) -> tuple[Normalization, Crop]:
    """What the user states, or else what a timm model says about itself."""
    own = getattr(net, "pretrained_cfg", None) or {}
    if normalization is None:
        if "mean" not in own:
            raise DiffNBError(
                "state the normalisation that the classifier was trained with: --normalization "
                "cifar10, imagenet, none, or three means and three standard deviations"
            )
        normalization = own["mean"], own["std"]
    name = normalization.lower() if isinstance(normalization, str) else ""
    statistics = parse_normalization(normalization)
    if size is None and name.startswith("cifar"):
        size = 32
    if "input_size" in own and size in (None, own["input_size"][-1]):
        size = own["input_size"][-1]
        return statistics, Crop(size, int(size / own["crop_pct"]), own["interpolation"])
    if size is None:
        sizes = {to_rgb(source).size for source in train.spread(SIZE_SAMPLE).sources}
        sides = {side for each in sizes for side in each}
        if len(sides) > 1 or (name.startswith("imagenet") and sides != {224}) or max(sides) > 1024:
            raise DiffNBError(
                "state the classifier's input size with --image-size (224 for most ImageNet "
                "models): the images do not settle it"
            )
        size = sides.pop()
    return statistics, Crop(size, size)
