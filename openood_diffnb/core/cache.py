"""Work that is done once. A cache only saves time: where it fails, the work is done again."""

import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor

from .errors import DiffNBError
from .files import Tensors, atomic, read_tensors, write_tensors
from .processes import everywhere, log

CACHE_FORMAT = 2
DEFAULT_GIGABYTES = 10
MAX_ENTRY_SHARE = 0.25  # of the limit, so that one entry cannot push out all the others
PRUNE_EVERY_SHARE = 0.01
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(sqlite|safetensors)")


def _checked(name: bytes, vector: bytes) -> bytes:
    return vector + zlib.crc32(name + vector).to_bytes(4)


class Cache:
    """Files named by keys. Past `limit` bytes, those unused for longest are deleted."""

    def __init__(self, root: Path, limit: float = DEFAULT_GIGABYTES * 1e9) -> None:
        self.root, self.limit = root, limit
        self._unpruned_bytes, self._warned = limit, False

    @classmethod
    def default(cls) -> Cache:
        """The user's cache, as $DIFFNB_CACHE and $DIFFNB_CACHE_GB set it."""
        root = os.environ.get("DIFFNB_CACHE") or platformdirs.user_cache_path("openood-diffnb")
        size = os.environ.get("DIFFNB_CACHE_GB") or str(DEFAULT_GIGABYTES)
        if not re.fullmatch(r"\d+(\.\d+)?", size):
            raise DiffNBError(f"DIFFNB_CACHE_GB must be a number of gigabytes, not {size!r}")
        return cls(Path(root), float(size) * 1e9)

    def rows(
        self, kind: str, key: str, names: Sequence[bytes], compute: Callable[[list[int]], Tensor]
    ) -> Tensor:
        """A float32 vector for each name. `compute` gets the positions of those not stored yet.

        Each call commits one transaction, so a kill or a second process leaves whole rows or none.
        """
        path, found = self._path(kind, key, ".sqlite"), {}
        if os.access(path, os.R_OK):
            with self._forgiving(path), self._transaction(path) as database:
                for name in names:
                    for (row,) in database.execute("SELECT row FROM rows WHERE name = ?", (name,)):
                        if isinstance(row, bytes) and row == _checked(name, row[:-4]):
                            found[name] = row[:-4]
                path.touch()
        if missing := {name: place for place, name in enumerate(names) if name not in found}:
            vectors = compute(list(missing.values())).float().cpu().numpy()
            found |= {name: row.tobytes() for name, row in zip(missing, vectors, strict=True)}
            with self._forgiving(path):
                if self._has_room(path, vectors.nbytes):
                    fresh = [(name, _checked(name, found[name])) for name in missing]
                    with self._transaction(path) as database:
                        database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", fresh)
        return torch.from_numpy(np.stack([np.frombuffer(found[n], np.float32) for n in names]))

    def tensors(self, kind: str, key: str, compute: Callable[[], Tensors]) -> Tensors:
        """The tensors under `key`, computed first if need be. Every process must call it."""
        path, stored = self._path(kind, key, ".safetensors"), None
        with suppress(DiffNBError, OSError):  # absent or damaged
            stored = read_tensors(path)[0]
            path.touch()
        if everywhere(stored is not None) and stored is not None:
            return stored
        tensors = compute()
        with self._forgiving(path):
            if self._has_room(path, sum(tensor.nbytes for tensor in tensors.values())):
                with atomic(path) as scratch:
                    write_tensors(scratch, tensors)
        return tensors

    def entries(self) -> dict[Path, os.stat_result]:
        """Our files, of any release, and nothing else that is in the folder."""
        found = {}
        for path in self.root.glob("v[0-9]*/*/*"):
            if _ENTRY_NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another run has just deleted it
                    found[path] = path.stat()
        return found

    def shrink(self, size: float) -> None:
        """Delete entries, from the one unused for longest, until at most `size` bytes are left."""
        entries = self.entries()
        total = sum(entry.st_size for entry in entries.values())
        for path in sorted(entries, key=lambda path: entries[path].st_mtime):
            if total > size or not size:
                path.unlink(missing_ok=True)
                total -= entries[path].st_size

    def _path(self, kind: str, key: str, suffix: str) -> Path:
        return self.root / f"v{CACHE_FORMAT}" / kind / f"{key[:32]}{suffix}"

    def _has_room(self, path: Path, size: int) -> bool:
        """Make room for `size` more bytes in `path`, unless that entry would be too large."""
        if size + (path.stat().st_size if path.exists() else 0) > MAX_ENTRY_SHARE * self.limit:
            return False
        self._unpruned_bytes += size
        if self._unpruned_bytes > PRUNE_EVERY_SHARE * self.limit:
            self._unpruned_bytes = 0
            self.shrink((1 - 2 * PRUNE_EVERY_SHARE) * self.limit - size)
        path.parent.mkdir(parents=True, exist_ok=True)
        return True

    @contextmanager
    def _transaction(self, path: Path) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(path, timeout=600)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS rows (name BLOB PRIMARY KEY, row BLOB)")
            yield database

    @contextmanager
    def _forgiving(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError, DiffNBError) as error:  # read-only, or full
            if not self._warned:
                log.warning("Going on without the cache in %s: %s", self.root, error)
            self._warned = True
        except sqlite3.DatabaseError:  # damaged
            with suppress(OSError):
                path.unlink()
