"""How the user's images must be prepared for their classifier. Nothing is guessed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, get_args

from PIL import Image

from ..classifiers.models import Model
from ..core.code import import_object, split_reference
from ..core.errors import DiffNBError, suggestion
from ..data.cropping import Crop, Interpolation, Size, as_shape, parse_size
from ..data.decoding import to_rgb
from ..data.images import ImageSet
from ..data.normalization import NormalizationLike, parse_normalization
from ..data.preprocessing import Pipeline, Preprocessing

SIZE_SAMPLE, MAX_SIZE = 20, 1024


@dataclass(frozen=True)
class Stated:
    """What the user says. It overrides what a model says about itself."""

    normalization: NormalizationLike | None = None
    image_size: Size | str | None = None
    pre_size: Size | str | None = None
    interpolation: str | None = None
    transform: Callable[[Image.Image], Any] | str | None = None

    def preprocessing(self, model: Model, train: ImageSet) -> Preprocessing:
        transform = _imported(self.transform) if isinstance(self.transform, str) else self.transform
        pipeline = Pipeline(source) if (source := transform or model.transform) else None
        if self.normalization is not None:
            normalization = parse_normalization(self.normalization)
        elif pipeline:
            normalization = pipeline.normalization
        else:
            raise DiffNBError(
                "state the normalisation that the classifier was trained with: --normalization "
                "cifar10, imagenet, none, or three means and three standard deviations"
            )
        name = self.normalization.lower() if isinstance(self.normalization, str) else ""
        size = 32 if name.startswith("cifar") and not transform else model.shape
        size = size if self.image_size is None else parse_size(self.image_size)
        if (
            pipeline
            and not pipeline.keeps_size
            and as_shape(size or pipeline.shape) == pipeline.shape
        ):
            crop = pipeline.as_crop()
        else:
            crop = Crop.filling(size or _shared_size(train, name))
        if max(crop.shape) > MAX_SIZE:
            raise DiffNBError(
                f"the classifier's images are past the limit of {MAX_SIZE} pixels a side"
            )
        return Preprocessing(normalization, self._adjusted(crop))

    def _adjusted(self, crop: Crop) -> Crop:
        if self.pre_size is not None:
            crop = replace(crop, pre_size=parse_size(self.pre_size))
            if any(a < b for a, b in zip(as_shape(crop.pre_size), crop.shape, strict=True)):
                raise DiffNBError(
                    f"--pre-size {self.pre_size} is less than the image size, {crop.size}"
                )
        if self.interpolation is not None:
            kind: Any = self.interpolation.lower()
            if kind not in (known := get_args(Interpolation)):
                raise DiffNBError(f"unknown interpolation `{kind}` {suggestion(kind, known)}")
            crop = replace(crop, interpolation=kind, resampler="pillow")
        return crop


def _imported(spec: str) -> Any:
    if not (reference := split_reference(spec)):
        raise DiffNBError(f"--transform takes file.py:name or module:name, not {spec}")
    return import_object(*reference)


def _shared_size(train: ImageSet, normalization_name: str) -> int:
    sizes = {to_rgb(source).size for source in train.spread(SIZE_SAMPLE).sources}
    sides = {side for each in sizes for side in each}
    if len(sides) > 1 or (normalization_name.startswith("imagenet") and sides != {224}):
        raise DiffNBError(
            "state the classifier's input size with --image-size (224 for most ImageNet "
            "models): the images do not settle it"
        )
    return sides.pop()
