"""OpenOOD's image lists: one `path label` line per image."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image
from torch import Tensor

from ..core.config import read_text
from ..core.errors import DiffNBError
from ..core.files import write_text
from .cropping import Transform
from .images import OOD, ImageSet, Listing

MAX_LIST_BYTES = 256 << 20
_LABEL = re.compile(r"[-+]?[0-9]{1,9}")


def parse_lines(
    lines: Iterable[str],
    origin: object,
    data_dir: Path,
    transform: Transform,
    classes: int | None,
) -> ImageSet:
    """The images of a list, all of which must exist.

    With `classes`, each label must be one of them. Without, the list is OOD and labelled so.
    """
    names, labels, numbers = [], [], []
    for number, line in enumerate(lines, 1):
        fields = line.removeprefix("\ufeff").strip().rsplit(None, 1)
        if not fields:
            continue
        place = f"{origin}, line {number}"
        if len(fields) != 2 or not _LABEL.fullmatch(fields[1]):
            raise DiffNBError(f"{place}: expected a path and a whole-number label: {line[:200]!r}")
        name, label = fields[0].replace("\\", "/"), int(fields[1])
        if len(name) > 2 and name[0] == name[-1] == '"':
            name = name[1:-1]
        if classes is not None and not 0 <= label < classes:
            raise DiffNBError(f"{place}: label {label} is not one of the {classes} classes")
        path = os.path.join(data_dir, name)  # noqa: PTH118 (pathlib would double the start-up)
        if not os.path.isfile(path):  # noqa: PTH113
            raise DiffNBError(f"{place}: the image {path} does not exist")
        names.append(name)
        labels.append(OOD if classes is None else label)
        numbers.append(number)
    if not names:
        raise DiffNBError(f"{origin} lists no images")
    return ImageSet(names, names, labels, transform, Listing(str(origin), data_dir), numbers)


def read_list(path: Path, data_dir: Path, transform: Transform, classes: int | None) -> ImageSet:
    lines = read_text(path, MAX_LIST_BYTES).split("\n")
    return parse_lines(lines, path, data_dir, transform, classes)


def write_list(
    path: Path, data_dir: Path, folder: str, pixels: Tensor, labels: Iterable[int]
) -> None:
    """Save uint8 images as PNG files in `data_dir/folder`, and list them in `path`."""
    (data_dir / folder).mkdir(parents=True, exist_ok=True)
    lines = []
    for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        name = f"{folder}/{row:05d}.png"
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(data_dir / name)
        lines.append(f"{name} {label}\n")
    write_text(path, "".join(lines))
