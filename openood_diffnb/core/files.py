"""Our stored files: whole or absent, versioned, and checked when read."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import DiffNBError
from .hashing import digest

Tensors = dict[str, Tensor]
STAGING_PREFIX = ".diffnb-partial-"


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A scratch folder in `parent`, from which a finished file moves in one step."""
    folder = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` if the block finishes.

    It is for paths that we choose. One that a user names needs a `Destination`.
    """
    with staging(path.parent) as folder:
        yield folder / path.name
        (folder / path.name).replace(path)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed runs of `staging` left. No other process may be writing to `folder`."""
    for leftover in folder.glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(leftover)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file below `folder`, by its relative path."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in files}


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DiffNBError(f"cannot read {path}: {error}") from error


def write_manifest(path: Path, content: Mapping[str, Any]) -> None:
    """Write a folder's JSON file, with checksums that tie it to all that is in the folder now."""
    write_json(path, {**content, "files": checksums(path.parent)})


def read_manifest(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a folder's JSON file and check the files that it lists. Format 1 lists none."""
    manifest = check_format(read_json(path), newest_format, path)
    listed = manifest.pop("files", {} if manifest["format"] == 1 else None)
    if not isinstance(listed, dict):
        raise DiffNBError(f"{path}: `files` is missing")
    for name, expected in listed.items():
        if not (part := path.parent / name).is_file():
            raise DiffNBError(f"{path.parent} is incomplete: it has no {name}")
        if checksum(part) != expected:
            raise DiffNBError(
                f"{part} is damaged, or belongs elsewhere: its checksum is not that in {path.name}"
            )
    return manifest


def check_format(content: Any, newest_format: int, path: Path) -> dict[str, Any]:
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise DiffNBError(f"{path} was not written by openood-diffnb")
    if content["format"] > newest_format:
        raise DiffNBError(
            f"{path} has format {content['format']}, and this release reads up to "
            f"{newest_format}; upgrade openood-diffnb"
        )
    return content


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """Write a safetensors file, with `notes` as JSON and a checksum in its header."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"notes": json.dumps(notes)}
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        save_file(plain, path, {**header, "checksum": digest(plain, header)})
    except SafetensorError as error:
        raise DiffNBError(f"cannot write {path}: {error}") from error
    apply_umask(path)


def apply_umask(path: Path) -> None:
    """safetensors makes its files private, whatever the umask. Give one its folder's mode."""
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tensors(path: Path) -> tuple[Tensors, Any]:
    """The tensors and the notes, checked against the checksum if the file has one."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise DiffNBError(f"cannot read {path}: {error}") from error
    if "checksum" in header and header.pop("checksum") != digest(tensors, header):
        raise DiffNBError(f"{path} is damaged: its checksum is wrong")
    return tensors, json.loads(header.get("notes", "null"))


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in tensors.items() if k.startswith(start)}
