"""The inner outputs of a network that returns only its logits."""

import copy
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from torch import Tensor, nn

from ..core.errors import DiffNBError, suggestion


def first_tensor(output: Any) -> Any:
    """What a network or a layer gives, out of the tuple or the record that it may come in."""
    if isinstance(output, Mapping):
        return output["logits"] if "logits" in output else next(iter(output.values()))
    return output[0] if isinstance(output, tuple | list) else output


def as_vectors(values: Tensor) -> Tensor:
    """The mean over a map's places, or over a sequence's tokens."""
    return (
        values.mean((2, 3)) if values.ndim == 4 else values.mean(1) if values.ndim == 3 else values
    )


@dataclass
class Pass:
    """What one pass showed. Only the maps that were asked for are kept."""

    with_levels: bool = False
    taps: Collection[int] = ()
    output: Any = None
    feature: Tensor | None = None
    head: nn.Module | None = None  # the last layer with one output for each class
    head_output: Tensor | None = None
    levels: dict[tuple[int, ...], Tensor] = field(default_factory=dict)  # the last of each size
    convolutions: list[tuple[int, ...]] = field(default_factory=list)  # the shapes of their inputs
    tapped: dict[int, Tensor] = field(default_factory=dict)  # those inputs, by their number


_current = threading.local()


def _record(
    width: int, is_feature: bool | None, layer: nn.Module, inputs: Any, output: Any
) -> None:
    """`is_feature` says whether the user named this layer, and is None if they named none."""
    seen: Pass = _current.seen
    given, output = inputs[0] if inputs else None, first_tensor(output)
    if isinstance(layer, nn.Conv2d) and given is not None:
        if len(seen.convolutions) in seen.taps:
            seen.tapped[len(seen.convolutions)] = given
        seen.convolutions.append(tuple(given.shape[1:]))
    own_width = getattr(layer, "out_features", getattr(layer, "out_channels", None))
    if is_head := own_width == width and isinstance(layer, nn.Linear | nn.Conv2d):
        seen.head, seen.head_output = layer, output
    elif seen.with_levels and getattr(output, "ndim", 0) == 4 and min(output.shape[2:]) > 1:
        seen.levels[tuple(output.shape[2:])] = output
    if is_feature is not None:
        seen.feature = output if is_feature else seen.feature
    elif is_head:
        seen.feature = given
    elif not layer._modules:  # any other head: the last thing before it that is not the logits
        for values in (given, output):
            if isinstance(values, Tensor) and values.ndim >= 2 and values.shape[1] != width:
                seen.feature = values


class Watched(nn.Module):
    """Runs a twin of the network that shares its weights and is hooked once.

    The user's network stays untouched, and each thread collects its own pass.
    """

    def __init__(self, net: nn.Module, width: int, feature_layer: str | None) -> None:
        super().__init__()
        held = (value for module in net.modules() for value in vars(module).values())
        tensors = chain(net.parameters(), net.buffers(), (v for v in held if isinstance(v, Tensor)))
        self.twin = copy.deepcopy(net, {id(tensor): tensor for tensor in tensors})
        layers = dict(self.twin.named_modules())
        if feature_layer and feature_layer not in layers:
            near = suggestion(feature_layer, [name for name in layers if name])
            raise DiffNBError(f"the classifier has no layer `{feature_layer}` {near}")
        for name, layer in layers.items():
            is_feature = name == feature_layer if feature_layer else None
            layer.register_forward_hook(partial(_record, width, is_feature))
        self.eval()

    def forward(self, x: Tensor, with_levels: bool = False, taps: Collection[int] = ()) -> Pass:
        _current.seen = seen = Pass(with_levels, taps)
        try:
            seen.output = first_tensor(self.twin(x))
        finally:
            del _current.seen
        return seen
