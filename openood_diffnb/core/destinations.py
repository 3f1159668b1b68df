"""The one place that writes where a user says, and knows which files are ours."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from .errors import DiffNBError
from .files import (
    atomic,
    checksum,
    checksums,
    read_json,
    remove_leftovers,
    staging,
    write_json,
)
from .hashing import digest

RECORDS = ".diffnb"


class Destination:
    """One writer's files in a folder that may hold anything else. Enter it before the long work.

    A record in `.diffnb/` has the checksum of each file that this `writer` left. Only a file that
    still matches is ever replaced or removed, and never one of the `inputs`. `planned` names the
    files and folders that will be written. Where there is no record, as in a copy or in a folder
    of format 1, `inherited` names the files that the folder's own manifest vouches for.
    """

    def __init__(
        self,
        folder: Path,
        writer: str,
        planned: Iterable[str],
        inputs: Iterable[str | Path] = (),
        inherited: Iterable[str] = (),
    ) -> None:
        self.folder, self._planned, self._inherited = folder, list(planned), list(inherited)
        self._inputs = {Path(given).expanduser().resolve() for given in inputs}
        self._desk = folder / RECORDS / writer
        self._record = self._desk / "written.json"
        self._written: dict[str, list[str]] = {}  # two checksums while a file is being replaced

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self._desk.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._desk / "lock", timeout=0))
                remove_leftovers(self._desk)
                with staging(self._desk), staging(self.folder):  # proves that both can be written
                    self._written = self._read_record()
            except Timeout as error:
                raise DiffNBError(f"another run is writing to {self.folder}") from error
            except OSError as error:
                raise DiffNBError(f"cannot write to {self.folder}: {error.strerror}") from error
            self._check([name for planned in self._planned for name in self._files_at(planned)])
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _read_record(self) -> dict[str, list[str]]:
        if self._record.exists():
            record = read_json(self._record)
        else:
            present = (name for name in self._inherited if (self.folder / name).is_file())
            record = {name: [checksum(self.folder / name)] for name in present}
        inside = self.folder.resolve()  # a record that came with a folder may name anything
        return {n: s for n, s in record.items() if (inside / n).resolve().is_relative_to(inside)}

    def _files_at(self, name: str) -> list[str]:
        """`name`, or the files below it if it ends in a slash."""
        if not name.endswith("/"):
            return [name]
        below = (p for p in (self.folder / name).rglob("[!.]*") if not p.is_dir())
        return [path.relative_to(self.folder).as_posix() for path in below]

    def _is_input(self, name: str) -> bool:
        path = (self.folder / name).resolve()
        return not self._inputs.isdisjoint([path, *path.parents[: len(Path(name).parents) - 1]])

    def _is_ours(self, name: str) -> bool:
        return name in self._written and self._checksum(name) in self._written[name]

    def _checksum(self, name: str) -> str | None:
        return checksum(self.folder / name) if (self.folder / name).is_file() else None

    def _check(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.folder / name
            if blocking := [p for p in Path(name).parents if (self.folder / p).is_file()]:
                raise DiffNBError(f"{self.folder / blocking[0]} is a file, where a folder must go")
            if not path.exists() or (path.is_file() and not path.stat().st_size):
                continue
            if self._is_input(name):
                raise DiffNBError(f"{path} is an input of this command; choose another --out")
            if not self._is_ours(name):
                what = "has changed since it was" if name in self._written else "was not"
                raise DiffNBError(
                    f"{path} {what} written by this command, and would be lost; "
                    "move it or choose another --out"
                )

    def _save_record(self, written: dict[str, list[str]]) -> None:
        self._written = written
        with atomic(self._record) as scratch:
            write_json(scratch, written)

    @contextmanager
    def writing(self, keep_earlier: bool = False) -> Iterator[Path]:
        """Yield an empty folder. If the block finishes, its files take the earlier ones' place."""
        with staging(self._desk) as scratch:
            yield scratch
            fresh = {name: [value] for name, value in checksums(scratch).items()}
            self._check(name for name in fresh if self._checksum(name) not in fresh[name])
            earlier = self._written
            self._save_record(earlier | {n: [*earlier.get(n, []), *fresh[n]] for n in fresh})
            for name in fresh:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(self.folder / name)
            if not keep_earlier:
                self._remove(earlier.keys() - fresh.keys())
            self._save_record(earlier | fresh if keep_earlier else fresh)

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            if self._is_ours(name) and not self._is_input(name):
                (self.folder / name).unlink()
                with suppress(OSError):  # a folder stays if anything is left in it
                    for parent in Path(name).parents[:-1]:
                        (self.folder / parent).rmdir()


@contextmanager
def output_file(path: Path, command: str, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """Claim `path` and yield a scratch path, which becomes it if the block finishes."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or a pipe
        yield path
        return
    path = path.resolve()
    writer = f"{command}-{digest(path.name)[:16]}"
    with Destination(path.parent, writer, [path.name], inputs) as claim, claim.writing() as scratch:
        yield scratch / path.name
