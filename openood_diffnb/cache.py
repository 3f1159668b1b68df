"""Work that is done once: per-image results and fitted state, keyed by content."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor

from . import __version__
from .errors import DiffNBError
from .hashing import digest, image_digests
from .runtime import everywhere, on_main
from .storage import Tensors, read_tensors, write_tensors

CACHE_FORMAT = 1


def cache_root() -> Path:
    return Path(os.environ.get("DIFFNB_CACHE") or platformdirs.user_cache_path("openood-diffnb"))


def _entry(kind: str, key: str, suffix: str) -> Path:
    # A release may change what a method computes, so its number is part of every key.
    return cache_root() / f"v{CACHE_FORMAT}" / kind / f"{digest(__version__, key)[:32]}{suffix}"


class RowStore:
    """One float vector per image, in a SQLite file.

    `key` must cover everything but the image that the vectors depend on. Each call commits one
    transaction, so a kill, a full disk or a second process leaves whole rows or none.
    """

    def __init__(self, kind: str, key: str, dtype: str = "float32") -> None:
        self.path = _entry(kind, digest(key, dtype), ".sqlite")
        self.dtype = np.dtype(dtype)
        self.computed = 0

    def fetch(
        self,
        pixels: Tensor,
        compute: Callable[[list[int]], Tensor],
        variants: Sequence[int] | None = None,
    ) -> Tensor:
        """Each image's vector. `compute` gets the positions of those that are not stored yet.

        `variants` tells apart several vectors of one image, such as one per class.
        """
        names = image_digests(pixels)
        if variants is not None:
            names = [name + b"%d" % variant for name, variant in zip(names, variants, strict=True)]
        with self._transaction() as database:
            query = "SELECT image, vector FROM vectors WHERE image = ?"
            rows = dict(row for name in names for row in database.execute(query, (name,)))
        missing = {name: position for position, name in enumerate(names) if name not in rows}
        if missing:
            vectors = compute(list(missing.values())).cpu().numpy().astype(self.dtype)
            fresh = {name: vector.tobytes() for name, vector in zip(missing, vectors, strict=True)}
            with self._transaction() as database:
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", fresh.items())
            rows.update(fresh)
            self.computed += len(fresh)
        return torch.from_numpy(np.stack([np.frombuffer(rows[n], self.dtype) for n in names]))

    def apply(self, function: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
        """`function(pixels)`, computed only for the images that are not stored yet."""
        return self.fetch(pixels, lambda missing: function(pixels[missing]))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=600)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS vectors (image BLOB PRIMARY KEY, vector BLOB)"
                )
                yield database
        except (sqlite3.Error, OSError) as error:
            raise DiffNBError(
                f"cannot use the cache file {self.path}: {error}. Free some space, or delete "
                "the file if it is damaged, and run the same command to continue."
            ) from error


def cached_tensors(kind: str, key: str, compute: Callable[[], Tensors]) -> Tensors:
    """The tensors stored under `key`, computed first if need be. Every process must call it."""
    path = _entry(kind, key, ".safetensors")
    if everywhere(path.exists()):
        return on_main(lambda: read_tensors(path)[0])
    tensors = compute()
    write_tensors(path, tensors)
    return tensors
