"""The images behind OpenOOD's data loaders, read with our list reader and our decoder."""

from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from torchvision.transforms import Compose, Normalize, ToTensor

from ..core.errors import DiffNBError
from ..data.cropping import image_pixels
from ..data.images import ImageSet
from ..data.lists import parse_lines
from ..data.preprocessing import Pipeline


class _StandardPipeline(Pipeline):
    """OpenOOD's test transform, stopped before the steps that would only be undone again."""

    def __init__(self, steps: list[Any]) -> None:
        super().__init__(Compose(steps))
        self._on_pictures = Compose(steps[:-2])

    def __call__(self, image: Image.Image) -> Tensor:
        return image_pixels(self._on_pictures(image))


def _transform(preprocessor: Any) -> Pipeline:
    if type(preprocessor).__name__ == "TestStandardPreProcessor":
        steps = getattr(preprocessor.transform, "transforms", [])
        if [type(step) for step in steps[-2:]] == [ToTensor, Normalize]:
            return _StandardPipeline(steps)
    return Pipeline(preprocessor)


def listed_images(loader: Any, labelled: bool, augmented: bool = False) -> ImageSet:
    """The loader's images in the order of its list, under its own test transform.

    An `augmented` loader keeps that transform beside its random one.
    """
    dataset = loader.dataset
    if not hasattr(dataset, "imglist"):
        raise DiffNBError(f"this needs a loader of OpenOOD's ImglistDataset, not {type(dataset)}")
    classes = dataset.num_classes if labelled else None
    pipeline = _transform(dataset.transform_aux_image if augmented else dataset.transform_image)
    lines = dataset.imglist[: len(dataset)]
    return parse_lines(
        lines, f"the list of {dataset.name}", Path(dataset.data_dir), pipeline, classes
    )
