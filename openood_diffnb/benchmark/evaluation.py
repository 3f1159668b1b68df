"""`diffnb eval`: fit, search, score and tabulate, for each postprocessor and classifier seed."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from ..classifiers.base import Classifier
from ..classifiers.models import Model
from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..core.hashing import digest
from ..core.processes import is_main, log, tell, world_size
from ..detectors.base import Context
from ..detectors.registry import Setup
from ..detectors.scoring import Scorer, model_hashes
from .datasets import Benchmark
from .declarations import declare
from .runs import Run, SeedResult, run_destination, write_run
from .search import Search

MAX_FOLDER_NAME = 60


class SomeFailed(DiffNBError):
    """From Python's `evaluate`, `table` has the results of the postprocessors that did not."""

    table: Any = None


class Job(Protocol):
    """One postprocessor with one classifier. Constructing it makes all the quick checks."""

    def run(self) -> SeedResult: ...


class Postprocessor(Protocol):
    @property
    def setup(self) -> Setup: ...

    def job(
        self, classifier: Classifier, benchmark: Benchmark, context: Context, cache: Cache | None
    ) -> Job: ...


@dataclass(frozen=True)
class OwnPostprocessor:
    setup: Setup
    always_timed: bool = False  # whether to score afresh what the cache holds

    def __post_init__(self) -> None:
        self.setup.options()

    def job(
        self, classifier: Classifier, benchmark: Benchmark, context: Context, cache: Cache | None
    ) -> Job:
        search = Search(
            self.setup, classifier, context, lambda: benchmark.train, benchmark.validation, cache
        )
        return DetectorJob(search, benchmark, None if self.always_timed else cache)


@dataclass(frozen=True)
class DetectorJob:
    search: Search
    benchmark: Benchmark
    cache: Cache | None

    def run(self) -> SeedResult:
        search, start = self.search, time.perf_counter()
        detector, tried = search.run()
        fit_seconds, title = time.perf_counter() - start, search.setup.title
        declared, execution = declare(detector, self.benchmark.ood_sets), detector.context.execution
        if declared["extra_model"]:
            tell("%s uses: %s", title, declared["extra_model"])
        scorer = Scorer(detector, self.cache)
        scores = {
            name: scorer.score(images, f"{title} {name}")
            for name, images in self.benchmark.test_sets.items()
        }
        facts = {
            "options": detector.options.model_dump(mode="json"),
            "precision": execution.number_type if detector.networks() else "fp32",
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


def suited_to(benchmark: Benchmark, models: Mapping[str, Model]) -> Benchmark:
    """Published weights get their own preprocessing, as in OpenOOD's eval_ood_imagenet.py."""
    own, *others = {x.preprocessing if x.as_published else None for x in models.values()}
    if others or len({model.architecture for model in models.values()}) > 1:
        raise DiffNBError("seeds must share their architecture and preprocessing; run these apart")
    if own is None:
        return benchmark
    tell("The classifier gets its own preprocessing: %s", own)
    return replace(benchmark, override=own)


def wrap_model(
    model: Model,
    benchmark: Benchmark,
    batch_size: int | None = None,
    feature_layer: str | None = None,
) -> Classifier:
    classifier = model.classifier(benchmark.preprocessing, batch_size, feature_layer)
    if classifier.classes != (expected := benchmark.dataset.num_classes):
        raise DiffNBError(
            f"the classifier has {classifier.classes} classes, but {benchmark.name} has {expected}"
        )
    return classifier


def folder_name(title: str) -> str:
    """The title, if that is fit for a folder's name, and else a part of it and a hash."""
    plain = re.sub(r"[^\w=.,+ -]|^[. ]|[. ]$", "_", title)[:MAX_FOLDER_NAME]
    return plain if plain == title else f"{plain}-{digest(title)[:6]}"


def evaluate(
    benchmark: Benchmark,
    models: Mapping[str, Model],
    postprocessors: Sequence[Postprocessor],
    out: Path,
    cache: Cache | None,
    batch_size: int | None = None,
    feature_layer: str | None = None,
) -> Iterator[Run]:
    """Write a folder in `out` for each postprocessor, and in the first process yield its run.

    Every input, and every destination, is checked before any long work starts. A postprocessor
    that fails later is reported when the others have finished.
    """
    benchmark, seeds = suited_to(benchmark, models), list(models)
    classifiers = [wrap_model(x, benchmark, batch_size, feature_layer) for x in models.values()]
    images = sum(map(len, benchmark.test_sets.values()))
    context = replace(benchmark.context(), execution=Execution(batch_size=batch_size))
    jobs = [
        [each.job(x, benchmark, context, cache) for x in classifiers] for each in postprocessors
    ]
    folders, failures = [out / folder_name(each.setup.title) for each in postprocessors], []
    if len({str(folder).lower() for folder in folders}) < len(folders):
        raise DiffNBError("two postprocessors have the same name; add label=NAME to one of them")
    with ExitStack() as stack:
        claims = [
            stack.enter_context(run_destination(folder, benchmark, seeds)) if is_main() else None
            for folder in folders
        ]
        for each, pending, claim in zip(postprocessors, jobs, claims, strict=True):
            tell("%s: %d test images, %d classifier(s)", each.setup.title, images, len(seeds))
            try:
                results = {seed: pending.pop(0).run() for seed in seeds}  # frees each job
            except Exception as error:
                # Our own jobs are shared, and the other processes may be waiting inside this one.
                if len(postprocessors) == 1 or (world_size() > 1 and each.setup.detector_type):
                    raise
                failures.append(f"{each.setup.title}: {error}")
                log.warning(
                    "%s failed", each.setup.title, exc_info=not isinstance(error, DiffNBError)
                )
                continue
            if claim:
                write_run(claim, benchmark, each.setup, models[seeds[0]], results)
                yield Run(claim.folder)
    if failures:
        raise SomeFailed(
            "\n".join([f"{len(failures)} of {len(jobs)} postprocessors failed", *failures])
        )
