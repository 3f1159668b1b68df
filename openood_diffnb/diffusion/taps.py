"""Reading a network's inner activations without changing its code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from torch import Tensor, nn


class _Finished(Exception):
    pass


@contextmanager
def tapped(
    modules: Sequence[nn.Module],
    keep: Callable[[nn.Module, Tensor], Tensor] = lambda _, output: output,
    stop_early: bool = False,
) -> Iterator[list[Tensor]]:
    """Collect `keep(module, output)` for `modules`, in the order in which they run.

    With `stop_early`, the block is left as soon as all of them have run.
    """
    kept: list[Tensor] = []

    def hook(module: nn.Module, _: Any, output: Tensor) -> None:
        kept.append(keep(module, output))
        if stop_early and len(kept) == len(modules):
            raise _Finished

    with ExitStack() as hooks, suppress(_Finished):
        for module in modules:
            hooks.enter_context(module.register_forward_hook(hook))
        yield kept
