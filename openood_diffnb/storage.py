"""Files that are either whole or absent."""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .errors import DiffNBError

Tensors = dict[str, Tensor]
STAGING_PREFIX = ".diffnb-partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` if the block finishes."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a device or a pipe
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")
    staging.mkdir()
    try:
        yield staging / path.name
        for weights in staging.rglob("*.safetensors"):  # that library ignores the umask
            weights.chmod(staging.stat().st_mode & 0o666)
        if path.is_dir() and (staging / path.name).is_dir():
            path.replace(staging / f"{path.name}.old")
        (staging / path.name).replace(path)
    finally:
        shutil.rmtree(staging)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed runs of `atomic` left. No other process may be writing to `folder`."""
    for staging in folder.glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(staging)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    """Read one of our JSON files, refusing one that a later release wrote."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DiffNBError(f"cannot read {path}: {error}") from error
    return check_format(content, newest_format, path)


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
    """Write a safetensors file, with `notes` as JSON in its header."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as scratch:
        try:
            save_file(plain, scratch, {"notes": json.dumps(notes)})
        except SafetensorError as error:
            raise DiffNBError(f"cannot write {path}: {error}") from error


def read_tensors(path: Path) -> tuple[Tensors, Any]:
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("notes", "null"))
            return file.get_tensors(), notes
    except (OSError, SafetensorError) as error:
        raise DiffNBError(f"cannot read {path}: {error}") from error


def read_checkpoint(path: Path) -> Tensors:
    """Read a state dict without running pickled code, wherever and however it was trained."""
    if path.suffix == ".safetensors":
        state: Any = read_tensors(path)[0]
    else:
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:
            raise DiffNBError(
                f"{path} is damaged or holds more than weights (pickled code is never run); "
                "save it with torch.save(net.state_dict(), path)"
            ) from error
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not all(isinstance(v, Tensor) for v in state.values()):
        raise DiffNBError(f"{path} is not a state dict")
    return {
        name.removeprefix("module.").removeprefix("_orig_mod."): value
        for name, value in state.items()
    }


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in tensors.items() if k.startswith(start)}
