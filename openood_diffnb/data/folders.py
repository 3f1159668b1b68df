"""Finding the images in a user's folders."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from ..core.errors import DiffNBError
from .cropping import Crop
from .decoding import picture_formats
from .images import ImageSet

# Pillow cannot decode these by itself; such files are to be reported, not skipped.
UNREADABLE_SUFFIXES = (".heic", ".heif")


def is_image_name(path: Path) -> bool:
    suffix = path.suffix.lower()
    readable = Image.registered_extensions().get(suffix) in (*picture_formats(), "MPO")
    return readable or suffix in UNREADABLE_SUFFIXES


def identity(path: str | os.PathLike[str]) -> object:
    """The same for all the links to a file. A broken link stands for itself."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.fspath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else Path(path).resolve()


def find_images(folder: Path, seen: set[object] | None = None) -> list[Path]:
    """The image files at any depth, sorted. Hidden files and other file types are passed over.

    Each file counts once, under its own name rather than a link's, and not at all if its
    `identity` is in `seen`, which gains what is found. A link to a folder above is not followed.
    """
    seen = set() if seen is None else seen
    above = set(map(identity, folder.resolve().parents))
    found, pending = [], deque([folder])
    while pending:
        path = pending.popleft()
        is_folder = path.is_dir()
        if not (is_folder or is_image_name(path)) or (key := identity(path)) in seen:
            continue
        seen.add(key)
        if not is_folder:
            found.append(path)
        elif key not in above:
            children = sorted(_visible(path.iterdir()))
            links = {child: None for child in children if child.is_symlink()}
            pending.extendleft(child for child in reversed(children) if child not in links)
            pending.extend(links)
    return sorted(found)


def _visible(paths: Iterable[Path]) -> Iterable[Path]:
    return (path for path in paths if not path.name.startswith(".") and path.name != "__MACOSX")


def read_folder(folder: Path, crop: Crop) -> tuple[ImageSet, list[str]]:
    """The images and the class names: labelled if each is in a subfolder, which is its class.

    Classes are numbered in the order of their names, as by torchvision's `ImageFolder`.
    """
    if not folder.is_dir():
        raise DiffNBError(f"{folder} is not a folder")
    if not (paths := find_images(folder)):
        raise DiffNBError(f"{folder} holds no images")
    names = [str(path) for path in paths]
    if any(path.parent == folder for path in paths):
        return ImageSet(paths, names, None, crop), []
    owners = [path.relative_to(folder).parts[0] for path in paths]
    numbers = {name: number for number, name in enumerate(sorted(set(owners)))}
    return ImageSet(paths, names, [numbers[owner] for owner in owners], crop), list(numbers)
