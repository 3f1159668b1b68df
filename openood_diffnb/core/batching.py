"""Batches that fit the device's memory."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .errors import DiffNBError
from .processes import log

TRIAL_IMAGES = 4
USABLE_SHARE = 0.5  # of the free memory; the rest is for workspaces and fragmentation
ASSUMED_FREE_BYTES = 7 << 30


class PeakMemory(TorchDispatchMode):
    """The most `bytes` held at once by tensors that are made in the block, on any device."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes, self._live = 0, dict[int, int]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        given, made = (
            {id(s := x.untyped_storage()): s for x in tree_leaves(side) if isinstance(x, Tensor)}
            for side in ((args, kwargs), result)
        )
        for key in made.keys() - given.keys() - self._live.keys():
            self._live[key] = made[key].nbytes()
            weakref.finalize(made[key], self._live.pop, key)
        self.bytes = max(self.bytes, sum(list(self._live.values())))
        return result


def free_bytes(device: torch.device) -> int:
    with suppress(RuntimeError, AssertionError):  # a back end that does not say
        if device.type == "cuda":
            kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            return torch.cuda.mem_get_info(device)[0] + kept
        if device.type == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return ASSUMED_FREE_BYTES


class Batching:
    """How many images one kind of pass takes at once. Results do not depend on it.

    On an accelerator, a trial on a few images lowers `size` to what the free memory allows.
    Running out of memory halves it.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self._device, self._measured = size, device, device.type == "cpu"

    def measure(self, work: Callable[..., object], *columns: Any) -> None:
        if self._measured or min(self.size, len(columns[0])) <= TRIAL_IMAGES:
            return
        with torch.compiler.set_stance("force_eager"), PeakMemory() as peak:
            work(*(column[:TRIAL_IMAGES] for column in columns))
        room = USABLE_SHARE * free_bytes(self._device) * TRIAL_IMAGES / max(peak.bytes, 1)
        self.size, self._measured = max(1, min(self.size, int(room))), True

    def retrying[T](self, attempt: Callable[[int], T], count: int) -> T:
        """Call `attempt` with ever smaller sizes, until its `count` images fit."""
        while True:
            size = min(self.size, count)
            try:
                return attempt(size)
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(
                    error
                ):
                    raise
                if size == 1:
                    raise DiffNBError(
                        f"{self._device} has no room for one image: {error}"
                    ) from error
            self.size = size // 2
            log.warning("Out of memory on %s; going on %d at a time", self._device, self.size)

    def map(self, work: Callable[..., Sequence[Tensor]], *columns: Tensor) -> list[Tensor]:
        """Each of `work`'s results, for all the rows of `columns`."""

        def attempt(size: int) -> list[Sequence[Tensor]]:
            return [work(*piece) for piece in zip(*(x.split(size) for x in columns), strict=True)]

        self.measure(work, *columns)
        results = self.retrying(attempt, max(1, len(columns[0])))
        return [torch.cat(column) for column in zip(*results, strict=True)]
