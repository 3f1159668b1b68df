"""Reading in parallel, ahead of the model."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

MAX_READERS = 16


def reader_count() -> int:
    """This process's share of the cores."""
    cores = os.process_cpu_count()
    return max(1, min(MAX_READERS, (cores or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))))


def ahead[Item, T](read: Callable[[Item], T], items: Sequence[Item]) -> Iterator[T]:
    """`map(read, items)`, with a thread for each of the next few items.

    Pillow decodes and resizes without the interpreter's lock. Unlike worker processes, threads need
    no shared memory, no fork, and no guard in the caller's script.
    """
    if len(items) < 2:
        yield from map(read, items)
        return
    with ThreadPoolExecutor(readers := reader_count()) as pool:
        pending = deque(pool.submit(read, item) for item in items[:readers])
        for item in items[readers:]:
            result = pending.popleft().result()
            pending.append(pool.submit(read, item))
            yield result
        while pending:
            yield pending.popleft().result()
