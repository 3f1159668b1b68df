"""Keeping training images out of the calibration, where they would understate the false alarms."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.files import checksum
from ..data.images import ImageSet

ALL_BELOW = 2000  # a set this small is compared whole, whichever of its images a method reads


def _refuse(shared: Sequence[str]) -> None:
    if shared:
        raise DiffNBError(
            f"the calibration and training images overlap in {len(shared)} image(s): {shared[0]}. "
            "Images that a model has seen would understate the false alarms."
        )


def _files_by_size(images: ImageSet) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for source in images.sources:
        if isinstance(source, str | os.PathLike) and Path(source).is_file():
            found.setdefault(Path(source).stat().st_size, []).append(os.fspath(source))
    return found


def refuse_copies(train: ImageSet, held: ImageSet) -> None:
    """The quick check, which decodes nothing: files with the same bytes."""
    ours, theirs = _files_by_size(held), _files_by_size(train)
    sizes = ours.keys() & theirs.keys()
    sums = {checksum(Path(name)): name for size in sizes for name in ours[size]}
    pairs = ((sums.get(checksum(Path(name))), name) for size in sizes for name in theirs[size])
    _refuse([f"{copy} equals {name}" for copy, name in pairs if copy])


def identities(train: ImageSet) -> Tensor:
    """N × 16 bytes: hashes of the pixels of the training images that have been read."""
    assert train.memory is not None
    found = train.digests() if len(train) <= ALL_BELOW else train.memory.digests.values()
    return torch.from_numpy(np.frombuffer(b"".join(found), np.uint8).reshape(-1, 16).copy())


def refuse_seen(seen: Tensor, held: ImageSet) -> None:
    known = {row.tobytes() for row in seen.numpy()}
    pairs = zip(held.digests(), held.names, strict=True)
    _refuse([f"{name} has the pixels of a training image" for x, name in pairs if x in known])
