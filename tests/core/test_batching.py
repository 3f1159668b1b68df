import threading

import pytest
import torch

from openood_diffnb import DiffNBError
from openood_diffnb.core import batching
from openood_diffnb.core.batching import Batching, PeakMemory
from openood_diffnb.core.prefetch import ahead


def test_peak_memory_counts_what_is_alive_at_once():
    given = torch.empty(1000, device="meta")
    with PeakMemory() as peak:
        for _ in range(5):
            (given.view(10, -1) + 1).mul_(2).exp()
    assert peak.bytes == 2 * 4000


def test_batches_follow_the_free_memory(monkeypatch):
    monkeypatch.setattr(batching, "free_bytes", lambda _: 80_000)
    sizes, rows = [], torch.empty(100, 1, device="meta")
    Batching(64, rows.device).map(lambda x: sizes.append(len(x)) or [x.repeat(1, 1000)], rows)
    assert sizes[1:] == [10] * 10  # half of the free memory, at 4,000 bytes a row


@pytest.mark.parametrize("room", [5, 0])
def test_running_out_of_memory_shrinks_the_batch(room):
    def work(x):
        if len(x) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [2 * x]

    plan = Batching(4096, torch.device("cpu"))
    if room:
        assert plan.map(work, torch.arange(40))[0].tolist() == list(range(0, 80, 2))
        assert plan.size == 5
    else:
        with pytest.raises(DiffNBError, match="no room for one image"):
            plan.map(work, torch.arange(40))


def test_reading_runs_ahead_of_the_work_and_keeps_its_order():
    started = [threading.Event() for _ in range(40)]
    results = ahead(lambda number: started[number].set() or number, range(40))
    assert next(results) == 0
    assert started[1].wait(60)
    assert not started[-1].is_set()
    assert list(results) == list(range(1, 40))
