import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from openood_diffnb import DiffNBError
from openood_diffnb.benchmark.scoring import Scorer
from openood_diffnb.cache import RowStore
from openood_diffnb.detectors.classifier import TorchClassifier
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.images import ImageSet
from openood_diffnb.storage import atomic, write_text


def plain_images(values):
    return torch.tensor(values, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 2, 2)


def brightness(pixels):
    return pixels.flatten(1)[:, :2] / 7


@given(st.lists(st.lists(st.integers(0, 20), min_size=1), min_size=1), st.uuids())
def test_each_image_is_computed_once_in_any_batches(batches, key):
    computed = 0
    for values in batches:
        store, pixels = RowStore("test", f"{key}{batches}"), plain_images(values)
        assert torch.equal(store.apply(brightness, pixels), brightness(pixels))
        computed += store.computed
    store.path.unlink()
    assert computed == len({value for values in batches for value in values})


def test_writers_at_once_do_not_corrupt_each_other():
    def fill(start):
        return [
            RowStore("test", "k").apply(brightness, plain_images([v])) for v in range(start, 40)
        ]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    everything = plain_images(range(40))
    assert torch.equal(RowStore("test", "k").apply(None, everything), brightness(everything))


def test_a_full_disk_is_named_and_loses_only_the_last_chunk(monkeypatch):
    store, connect = RowStore("test", "k"), sqlite3.connect
    store.apply(brightness, plain_images([1]))

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch, pytest.raises(DiffNBError, match="disk is full"):
        patch.setattr(sqlite3, "connect", cramped)
        store.apply(brightness, plain_images(range(256)))
    store.apply(brightness, plain_images(range(256)))
    assert store.computed == 256


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    write_text(tmp_path / "out" / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "out" / "a.txt") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["old"]


def test_no_change_reuses_a_stale_score(build, benchmark, classifier, unconditional):
    pixels = benchmark.test.read(range(4))

    def computed(detector, images=pixels):
        scorer = Scorer(detector)
        scorer.score(ImageSet.from_pixels(images))
        return scorer.computed

    options = {"neighborhood": "random", "steps": 1}
    assert [computed(build("diffnb", **options)) for _ in range(2)] == [4, 0]
    edited = pixels.clone()
    edited[2, 0, 0, 0] ^= 1
    assert computed(build("diffnb", **options), edited) == 1
    assert computed(build("diffnb", **options, seed=1)) == 4
    assert computed(build("diffnb", **options, denoiser=unconditional)) == 4

    knn = build("knn")
    assert computed(knn) == 4
    knn.fit(benchmark.train.spread(100))
    assert computed(knn) == 4

    assert computed(build("msp")) == 4
    classifier.net.layer2[0].conv1.weight.data[0, 0, 0, 0] += 1e-6
    nudged = TorchClassifier(classifier.net, classifier.normalization, 8)
    assert computed(Setup.named("msp").build(nudged, benchmark.data)) == 4


def test_a_non_finite_score_stops_the_run_and_names_the_image(build, benchmark):
    detector, bad = build("msp"), benchmark.test.read([3])
    detector.score = lambda pixels: (
        torch.zeros(len(pixels)),
        1 / (pixels != bad).flatten(1).sum(1),
    )
    scorer = Scorer(detector, batch_size=2)
    with pytest.raises(DiffNBError, match=f"{benchmark.test.names[3]} is inf"):
        scorer.score(benchmark.test)
    assert scorer.computed == 2
