"""The processes that `torchrun` or `accelerate` started, and their log."""

import atexit
import logging
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from tqdm import tqdm

from .errors import DiffNBError
from .prefetch import ahead

log = logging.getLogger("openood_diffnb")


def join_processes(device: torch.device) -> torch.device:
    """Form the process group, and return this process's device of that kind."""
    from accelerate import PartialState

    atexit.register(_leave_processes)
    # One process may run one of OpenOOD's postprocessors while the others wait for it.
    return PartialState(cpu=device.type != "cuda", timeout=timedelta(hours=2)).device


def _leave_processes() -> None:
    """After a failure, end at once: closing the group would wait for the others, as they do for us.

    After a success, close it: a thread that outlives the interpreter can abort the process.
    """
    if hasattr(sys, "last_value"):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
    if dist.is_initialized():
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def is_main() -> bool:
    return rank() == 0


def tell(message: str, *values: object) -> None:
    """Log once, however many processes run."""
    if is_main():
        log.info(message, *values)


def gather[T](value: T) -> list[T]:
    """Every process's value, in rank order."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def everywhere(condition: bool) -> bool:
    return all(gather(condition))


def on_main[T](compute: Callable[[], T]) -> T:
    """Compute in the first process only, and give all the result, or its `DiffNBError`."""
    if world_size() == 1:
        return compute()
    outcome: list[Any] = [None, None]
    if is_main():
        try:
            outcome[0] = compute()
        except DiffNBError as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def progress(description: str, total: int, unit: str = "img", **extra: Any) -> tqdm:
    """A progress bar that stays silent for short work, and in all processes but the first."""
    interval = 0.2 if sys.stderr.isatty() else 10  # a log file needs few updates
    extra = {"disable": not is_main(), "delay": 1, "mininterval": interval, "leave": False, **extra}
    return tqdm(desc=description, total=total, unit=unit, **extra)


def shared_map[Loaded, T](
    load: Callable[[range], Loaded],
    work: Callable[[Loaded, range], T],
    count: int,
    chunk: int,
    description: str,
    show: bool = True,
) -> Iterator[T]:
    """Split `range(count)` into chunks, deal them out, and yield all results in order.

    Each chunk is computed by exactly one process, and its bounds do not depend on how many run.
    `load` runs ahead of `work`, in other threads.
    """
    chunks = [range(start, min(start + chunk, count)) for start in range(0, count, chunk)]
    loaded = ahead(load, chunks[rank() :: world_size()])
    with progress(description, count, disable=not (show and is_main())) as bar:
        for first in range(0, len(chunks), world_size()):
            dealt = chunks[first : first + world_size()]
            own = [work(next(loaded), rows) for rows in dealt[rank() : rank() + 1]]
            for results in gather(own):
                yield from results
            bar.update(sum(map(len, dealt)))
