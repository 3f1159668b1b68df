"""Finding the images in a user's folders."""

import os
from pathlib import Path

from PIL import Image

from .decoding import PICTURE_FORMATS, Crop
from .errors import DiffNBError
from .images import ImageSet

# Pillow cannot decode these by itself; such files are to be reported, not skipped.
UNREADABLE_SUFFIXES = (".heic", ".heif")


def is_image_name(path: Path) -> bool:
    suffix = path.suffix.lower()
    readable = Image.registered_extensions().get(suffix) in PICTURE_FORMATS
    return readable or suffix in UNREADABLE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth, sorted. Hidden files and other file types are passed over."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder, onerror=_reraise, followlinks=True):
        folders[:] = filter(is_visible, folders)
        found += filter(is_image_name, (Path(parent, name) for name in files if is_visible(name)))
    return sorted(found)


def _reraise(error: OSError) -> None:
    raise error


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def read_class_folders(folder: Path, crop: Crop) -> tuple[ImageSet, list[str]]:
    """One subfolder per class, and the class names.

    Classes are numbered in the order of their names, as by torchvision's `ImageFolder`.
    """
    if not folder.is_dir():
        raise DiffNBError(f"{folder} is not a folder")
    paths = find_images(folder)
    if loose := [path for path in paths if path.parent == folder]:
        raise DiffNBError(f"{folder} needs one subfolder per class, but {loose[0]} is in none")
    owners = [path.relative_to(folder).parts[0] for path in paths]
    classes = sorted(set(owners))
    if not classes:
        raise DiffNBError(f"{folder} holds no images; it needs one subfolder per class")
    numbers = {name: number for number, name in enumerate(classes)}
    return ImageSet(paths, [str(p) for p in paths], [numbers[o] for o in owners], crop), classes
