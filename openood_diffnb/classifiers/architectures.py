"""Recognising a checkpoint as one of the networks in `configs/architectures.yml`."""

from functools import cache
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from ..core.checkpoints import find_network, read_weights
from ..core.code import import_object
from ..core.config import CONFIGS, read_config
from ..core.errors import DiffNBError
from ..core.files import Tensors
from ..core.options import Options


class Architecture(Options):
    head: str
    marker: str
    build: str | None = None
    width: str | None = None
    board: str | None = None
    openood: str | None = None

    def create(self, name: str, state: Tensors) -> nn.Module:
        classes = len(state[self.head])
        if self.build is None:
            return import_module("torchvision.models").get_model(name, num_classes=classes)
        widths = [len(state[self.width])] if self.width else []
        return import_object(*self.build.split(":"))(classes, *widths)


@cache
def architectures() -> dict[str, Architecture]:
    path = CONFIGS / "architectures.yml"
    return {name: Architecture.parse(entry, path) for name, entry in read_config(path).items()}


def _shapes(state: Tensors) -> dict[str, torch.Size]:
    return {k: v.shape for k, v in state.items() if not k.endswith("num_batches_tracked")}


def recognise(path: Path) -> tuple[str, nn.Module]:
    """The architecture's name, and the network with the checkpoint's weights."""
    weights = read_weights(path)
    for name, known in architectures().items():
        if all(any(key.endswith(end) for key in weights) for end in (known.head, known.marker)):
            state = find_network(weights, known.head, path)
            if _shapes((net := known.create(name, state)).state_dict()) == _shapes(state):
                net.load_state_dict(state, strict=False)
                return name, net.eval()
    raise DiffNBError(
        f"{path} is not a checkpoint of a known network ({', '.join(architectures())}). Give "
        f"yours as --classifier file.py:function or timm:NAME, with --weights {path}"
    )
