"""The images behind OpenOOD's data loaders, read with our list reader and our decoder."""

from pathlib import Path
from typing import Any

from ..core.errors import DiffNBError
from ..data.images import ImageSet
from ..data.lists import parse_lines
from ..data.preprocessing import Pipeline


def listed_images(loader: Any, labelled: bool, augmented: bool = False) -> ImageSet:
    """The loader's images in the order of its list, under its own test transform.

    An `augmented` loader keeps that transform beside its random one.
    """
    dataset = loader.dataset
    if not hasattr(dataset, "imglist"):
        raise DiffNBError(f"this needs a loader of OpenOOD's ImglistDataset, not {type(dataset)}")
    classes = dataset.num_classes if labelled else None
    pipeline = Pipeline(dataset.transform_aux_image if augmented else dataset.transform_image)
    lines = dataset.imglist[: len(dataset)]
    return parse_lines(
        lines, f"the list of {dataset.name}", Path(dataset.data_dir), pipeline, classes
    )
