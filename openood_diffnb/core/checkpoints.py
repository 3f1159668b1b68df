"""Weights that other programs saved."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .errors import DiffNBError
from .files import Tensors, read_tensors


def _flatten(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield prefix.removesuffix(".").replace("_orig_mod.", ""), content
    elif isinstance(content, Mapping):
        for key, value in content.items():
            yield from _flatten(value, f"{prefix}{key}.")


def read_checkpoint(path: Path, anchor: str) -> Tensors:
    return find_network(read_weights(path), anchor, path)


def read_weights(path: Path) -> Tensors:
    """Every tensor in the file, by its dotted path. Pickled code is never run."""
    try:
        if path.suffix == ".safetensors":
            content = read_tensors(path)[0]
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise DiffNBError(
            f"{path} is damaged or holds more than weights (pickled code is never run); "
            "save it with torch.save(net.state_dict(), path)"
        ) from error
    return dict(_flatten(content))


def find_network(tensors: Tensors, anchor: str, path: Path) -> Tensors:
    """The state dict that has the key `anchor`, under whatever wrappers and prefixes.

    Of several networks, the one under `state_dict` is taken.
    """
    prefixes = [name.removesuffix(anchor) for name in tensors if f".{name}".endswith(f".{anchor}")]
    outermost = [p for p in prefixes if not any(p != q and p.startswith(q) for q in prefixes)]
    chosen = [prefix for prefix in outermost if prefix.startswith("state_dict.")] or outermost
    if not chosen:
        raise DiffNBError(f"{path} is not a checkpoint of this network: it has no `{anchor}`")
    if len(chosen) > 1:
        raise DiffNBError(
            f"{path} holds several networks ({', '.join(p[:-1] for p in chosen)}); save the one "
            "that you mean with torch.save(net.state_dict(), path)"
        )
    return {k.removeprefix(chosen[0]): v for k, v in tensors.items() if k.startswith(chosen[0])}
