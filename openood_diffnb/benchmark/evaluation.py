"""`diffnb eval`: fit, search, score and tabulate, for each postprocessor and classifier seed."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from ..detectors.base import Detector
from ..detectors.classifier import TorchClassifier
from ..detectors.registry import Setup
from ..errors import DiffNBError
from ..runtime import is_main, log, on_main, pick_device
from .datasets import Benchmark
from .runs import Run, SeedResult, check_destination, write_run
from .scoring import Scorer
from .search import check_search, fit_and_search


class Job(Protocol):
    """One postprocessor with one classifier. Constructing it makes all the quick checks."""

    def run(self) -> SeedResult: ...


class Postprocessor(Protocol):
    @property
    def name(self) -> str: ...

    def job(
        self, classifier: TorchClassifier, benchmark: Benchmark, batch_size: int | None
    ) -> Job: ...


class OwnPostprocessor:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.name = setup, setup.name
        setup.options()

    def job(self, classifier: TorchClassifier, benchmark: Benchmark, batch_size: int | None) -> Job:
        return DetectorJob(
            self.setup, self.setup.build(classifier, benchmark.data), benchmark, batch_size
        )


class DetectorJob:
    def __init__(
        self, setup: Setup, detector: Detector[Any], benchmark: Benchmark, batch_size: int | None
    ) -> None:
        self.setup, self.detector, self.benchmark = setup, detector, benchmark
        self.batch_size = batch_size
        self.validation = (benchmark.val, benchmark.ood_val) if setup.searches else ()
        self.train = benchmark.train if check_search(detector, setup) else None

    def run(self) -> SeedResult:
        detector, start = self.detector, time.perf_counter()
        tried = fit_and_search(detector, self.setup, self.train, self.validation, self.batch_size)
        fit_seconds = time.perf_counter() - start
        scorer = Scorer(detector, self.batch_size)
        scores = {
            name: scorer.score(images, f"{self.setup.name} {name}")
            for name, images in self.benchmark.test_sets.items()
        }
        facts = {
            "options": detector.options.model_dump(),
            "search": tried,
            "model_hashes": detector.models(),
            **detector.declarations(),
            "train_images": len(self.train) if self.train else 0,
            "fit_seconds": round(fit_seconds, 1),
            "images_computed": scorer.computed,
            "images_per_second": scorer.computed / scorer.seconds if scorer.computed else None,
        }
        return SeedResult(scores, facts)


def wrap_networks(
    networks: Mapping[str, nn.Module], benchmark: Benchmark
) -> dict[str, TorchClassifier]:
    classifiers = {}
    for seed, net in networks.items():
        size, expected = benchmark.dataset.image_size, benchmark.dataset.num_classes
        classifiers[seed] = TorchClassifier(net.to(pick_device()), benchmark.normalization, size)
        if classifiers[seed].classes != expected:
            raise DiffNBError(
                f"the classifier has {classifiers[seed].classes} classes, "
                f"but {benchmark.name} has {expected}"
            )
    return classifiers


def evaluate(
    benchmark: Benchmark,
    networks: Mapping[str, nn.Module],
    postprocessors: Sequence[Postprocessor],
    out: Path,
    batch_size: int | None = None,
) -> list[Run]:
    """Write `out/<name>/` for each postprocessor. Only the first process gets the runs back.

    Every input is checked before any long work starts.
    """
    classifiers = wrap_networks(networks, benchmark)
    images = sum(map(len, benchmark.test_sets.values()))
    jobs = {
        each.name: {s: each.job(c, benchmark, batch_size) for s, c in classifiers.items()}
        for each in postprocessors
    }
    for name in jobs:
        on_main(lambda: check_destination(out / name))  # noqa: B023 (called at once)
    architecture = type(next(iter(networks.values()))).__name__
    runs = []
    for name in list(jobs):
        if is_main():
            log.info("%s: %d test images, %d classifier(s)", name, images, len(classifiers))
        pending = jobs.pop(name)  # each job's memory is freed once it has run
        results = {seed: pending.pop(seed).run() for seed in list(pending)}
        if is_main():
            write_run(out / name, benchmark, architecture, results)
            runs.append(Run(out / name))
    return runs
