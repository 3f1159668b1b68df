"""From what a user hands to `fit` and `score` to image sets."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..classifiers.base import two_classes
from ..core.errors import DiffNBError
from ..data.cropping import Crop
from ..data.decoding import ImageLike
from ..data.folders import find_images, read_folder
from ..data.images import ImageSet
from ..detectors.base import Detector

Images = ImageLike | Iterable[ImageLike]
Buffer = bytes | bytearray | memoryview
_UNCROPPED = Crop(1, 1)  # until the classifier's size is known


def _is_one(images: Images) -> bool:
    if not isinstance(images, np.ndarray | Tensor):
        return (
            isinstance(images, str | Buffer)
            or hasattr(images, "read")
            or not isinstance(images, Iterable)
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


def _in_memory(item: Any) -> Any:
    """A stream's bytes, since it can be read only once. One that fails stays, to fail again."""
    if hasattr(item, "read"):
        with suppress(OSError, ValueError):
            if getattr(item, "seekable", bool)():
                item.seek(0)
            return item.read()
    return bytes(item) if isinstance(item, Buffer) else item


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
        else:
            sources.append(_in_memory(item))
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


def as_outputs(detector: Detector[Any], logits: Any, features: Any) -> tuple[Tensor, Tensor | None]:
    """The outputs of a caller's own pass, for one image or many, checked for their shapes."""
    classifier, found = detector.classifier, list[Tensor]()
    wanted = {"logits": logits} | (
        {"feature": features} if "feature" in detector.classifier_outputs else {}
    )
    for name, given in wanted.items():
        if given is None:
            raise DiffNBError(f"this detector needs the classifier's {name.removesuffix('s')}s too")
        values = given.detach() if isinstance(given, Tensor) else torch.tensor(np.asarray(given))
        values, width = (
            values.float().to(classifier.device),
            detector.outputs.widths[detector.classifier_outputs.index(name)],
        )
        if name == "logits" and width == 2 and (values.shape[-1:] != (2,)):
            values = two_classes(values)
        values = values.flatten(1) if values.ndim > 1 else values.reshape(1, -1)
        if values.shape[1] != width or (found and len(values) != len(found[0])):
            raise DiffNBError(
                f"each image needs {width} values as its {name}, and these have the shape "
                f"{tuple(values.shape)}. The feature is the input of the classifier's last layer"
            )
        found.append(values)
    return found[0], found[1] if len(found) > 1 else None
