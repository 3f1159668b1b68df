import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from openood_diffnb.core.cache import Cache
from openood_diffnb.core.files import write_text


def fetch(cache, values, key="0" * 32, width=2):
    """The rows, and the values for which they were computed."""
    computed = []

    def compute(places):
        computed.extend(values[place] for place in places)
        return torch.tensor([[values[place] / 7] * width for place in places])

    rows = cache.rows("Test", key, [b"%d" % value for value in values], compute)
    assert torch.equal(rows, torch.tensor([[value / 7] * width for value in values]))
    return computed


@given(st.lists(st.lists(st.integers(0, 20), min_size=1), min_size=1))
def test_each_row_is_computed_once_in_any_batches(cache, batches):
    cache.shrink(0)
    computed = [value for values in batches for value in fetch(cache, values)]
    assert sorted(computed) == sorted({value for values in batches for value in values})


def test_writers_at_once_do_not_corrupt_each_other(cache):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda start: [fetch(cache, [v]) for v in range(start, 40)], range(4)))
    assert fetch(cache, range(40)) == []


def test_a_full_disk_loses_only_time(cache, monkeypatch):
    connect = sqlite3.connect
    fetch(cache, [1])

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", cramped)
        assert len(fetch(cache, range(999))) == 998
    assert len(fetch(cache, range(999))) == 998


@pytest.mark.parametrize("start", [0, 5000, 100_000])
def test_damaged_entries_are_computed_again(cache, start):
    weights = {"w": torch.arange(100_000.0)}
    fetch(cache, range(1, 200), width=500)
    cache.tensors("Test", "1" * 32, lambda: weights)
    for path in cache.entries():
        with path.open("r+b") as file:
            file.seek(start)
            file.write(bytes(65536))
    assert fetch(cache, range(1, 200), width=500)
    assert torch.equal(cache.tensors("Test", "1" * 32, lambda: weights)["w"], weights["w"])
    fetch(cache, range(1, 200), width=500)
    assert fetch(cache, range(1, 200), width=500) == []


def test_the_least_recently_used_entries_make_room(tmp_path):
    cache = Cache(tmp_path, limit=500_000)
    for number in range(1, 12):
        fetch(cache, range(20), f"{number:032d}", width=1000)
        time.sleep(0.01)  # file times are coarse
        assert len(fetch(cache, range(20), "0" * 32, width=1000)) == 20 * (number == 1)
        assert sum(entry.st_size for entry in cache.entries().values()) <= 500_000
    assert len(fetch(cache, range(20), f"{1:032d}", width=1000)) == 20
    assert [len(fetch(cache, range(99), width=1000)) for _ in range(2)] == [79, 79]  # too large


def test_the_command_shows_and_clears_only_our_files(cache, diffnb):
    fetch(cache, range(100), width=5000)
    write_text(cache.root / "v2/Test/mine.sqlite", "mine")
    assert re.search(r"2\.\d MB  Test", diffnb("cache"))
    assert "0.0 MB of at most 10,000 MB" in diffnb("cache", "--clear")
    assert [path.name for path in cache.root.rglob("*.*")] == ["mine.sqlite"]
