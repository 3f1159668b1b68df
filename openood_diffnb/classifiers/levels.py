"""The inner outputs of a network that returns only its logits."""

import copy
import threading
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from torch import Tensor, jit, nn


@dataclass
class _Pass:
    with_maps: bool
    maps: dict[tuple[int, ...], Tensor] = field(default_factory=dict)
    features: list[Tensor] = field(default_factory=list)


_current = threading.local()


def _record(width: int, module: nn.Module, inputs: Any, output: Any) -> None:
    seen: _Pass = _current.seen
    own_width = getattr(module, "out_features", getattr(module, "out_channels", None))
    if own_width == width and isinstance(module, nn.Linear | nn.Conv2d):
        seen.features[:] = [inputs[0].mean((2, 3)) if inputs[0].ndim == 4 else inputs[0]]
    elif seen.with_maps and getattr(output, "ndim", 0) == 4 and min(output.shape[2:]) > 1:
        seen.maps[tuple(output.shape[2:])] = output


class WithLevels(nn.Module):
    """Returns the logits; the last map of each resolution; and the input of the last layer.

    It runs a twin of the network that shares its weights and is hooked once. The user's network
    stays untouched, and each thread collects its own pass.
    """

    def __init__(self, net: nn.Module, width: int) -> None:
        super().__init__()
        held = (value for module in net.modules() for value in vars(module).values())
        tensors = chain(net.parameters(), net.buffers(), (v for v in held if isinstance(v, Tensor)))
        self.twin = copy.deepcopy(net, {id(tensor): tensor for tensor in tensors})
        for module in self.twin.modules():
            if not isinstance(module, jit.ScriptModule):
                module.register_forward_hook(partial(_record, width))
        self.eval()

    def forward(self, x: Tensor, with_maps: bool) -> tuple[Tensor, list[Tensor]]:
        _current.seen = seen = _Pass(with_maps)
        logits = self.twin(x)
        del _current.seen
        return logits, [*seen.maps.values(), *seen.features] if seen.features else []
