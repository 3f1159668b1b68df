"""A run's `scores/<set>.npz` files."""

import zlib
from dataclasses import fields
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from ..core.errors import DiffNBError
from ..detectors.scoring import Scores


def write_scores(path: Path, scores: Scores) -> None:
    """Compressed, because NumPy pads every name to the length of the longest."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **vars(scores))


def read_scores(path: Path) -> Scores:
    try:
        with np.load(path) as file:
            return Scores(*(file[column.name] for column in fields(Scores)))
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
        raise DiffNBError(f"cannot read the scores in {path}: {error}") from error
