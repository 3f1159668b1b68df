"""`diffnb eval`: fit, search, score and tabulate, for each postprocessor and classifier seed."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from torch import nn

from ..classifiers.network import TorchClassifier
from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.execution import Execution, pick_device
from ..core.processes import is_main, tell
from ..detectors.base import Context
from ..detectors.registry import Setup
from ..detectors.scoring import Scorer, model_hashes
from .datasets import Benchmark
from .declarations import declare
from .runs import Run, SeedResult, run_destination, write_run
from .search import Search


class Job(Protocol):
    """One postprocessor with one classifier. Constructing it makes all the quick checks."""

    def run(self) -> SeedResult: ...


class Postprocessor(Protocol):
    @property
    def setup(self) -> Setup: ...

    def job(
        self,
        classifier: TorchClassifier,
        benchmark: Benchmark,
        context: Context,
        cache: Cache | None,
    ) -> Job: ...


@dataclass(frozen=True)
class OwnPostprocessor:
    setup: Setup

    def __post_init__(self) -> None:
        self.setup.options()

    def job(
        self,
        classifier: TorchClassifier,
        benchmark: Benchmark,
        context: Context,
        cache: Cache | None,
    ) -> Job:
        lists = (lambda: benchmark.train), (lambda: (benchmark.val, benchmark.ood_val))
        return DetectorJob(Search(self.setup, classifier, context, *lists, cache), benchmark)


@dataclass(frozen=True)
class DetectorJob:
    search: Search
    benchmark: Benchmark

    def run(self) -> SeedResult:
        search, start = self.search, time.perf_counter()
        detector, tried = search.run()
        fit_seconds = time.perf_counter() - start
        declared, execution = declare(detector, self.benchmark.ood_sets), detector.context.execution
        if declared["extra_model"]:
            tell("%s uses: %s", search.setup.name, declared["extra_model"])
        scorer = Scorer(detector, search.cache)
        scores = {
            name: scorer.score(images, f"{search.setup.name} {name}")
            for name, images in self.benchmark.test_sets.items()
        }
        facts = {
            "options": detector.options.model_dump(mode="json"),
            "precision": execution.precision,
            "compile": execution.compile,
            "search": tried,
            "model_hashes": model_hashes(detector),
            **declared,
            "train_images": len(search.train) if search.train else 0,
            "fit_seconds": round(fit_seconds, 1),
            "images_computed": scorer.computed,
            "images_per_second": scorer.computed / scorer.seconds if scorer.computed else None,
        }
        return SeedResult(scores, facts)


def wrap_network(net: nn.Module, benchmark: Benchmark) -> TorchClassifier:
    size, expected = benchmark.dataset.image_size, benchmark.dataset.num_classes
    classifier = TorchClassifier(net.to(pick_device()), benchmark.normalization, size)
    if classifier.classes != expected:
        raise DiffNBError(
            f"the classifier has {classifier.classes} classes, but {benchmark.name} has {expected}"
        )
    return classifier


def evaluate(
    benchmark: Benchmark,
    networks: Mapping[str, nn.Module],
    postprocessors: Sequence[Postprocessor],
    out: Path,
    cache: Cache | None,
    batch_size: int | None = None,
) -> list[Run]:
    """Write `out/<name>/` for each postprocessor. Only the first process gets the runs back.

    Every input, and every destination, is checked before any long work starts.
    """
    classifiers = {seed: wrap_network(net, benchmark) for seed, net in networks.items()}
    images = sum(map(len, benchmark.test_sets.values()))
    context = replace(benchmark.context(), execution=Execution(batch_size=batch_size))
    jobs = {
        each.setup.name: {s: each.job(c, benchmark, context, cache) for s, c in classifiers.items()}
        for each in postprocessors
    }
    architecture, runs = type(next(iter(networks.values()))).__name__, []
    with ExitStack() as stack:
        claims = {
            name: stack.enter_context(run_destination(out / name, benchmark, list(networks)))
            for name in jobs
            if is_main()
        }
        for name, pending in jobs.items():
            tell("%s: %d test images, %d classifier(s)", name, images, len(classifiers))
            results = {seed: pending.pop(seed).run() for seed in list(pending)}  # frees each job
            if is_main():
                write_run(claims[name], benchmark, architecture, results)
                runs.append(Run(out / name))
    return runs
