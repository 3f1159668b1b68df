"""What every experiment shares: its arguments, its data, and where its results go."""

import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from matplotlib.figure import Figure

from openood_diffnb import DiffNBError, load_denoiser
from openood_diffnb.benchmark.datasets import Benchmark, load_benchmark
from openood_diffnb.benchmark.evaluation import suited_to, wrap_model
from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.benchmark.sections import ListFile
from openood_diffnb.classifiers.loading import load_model
from openood_diffnb.classifiers.models import Model
from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.cli.common import FOLDER, data_root_option, id_option, set_option
from openood_diffnb.core.cache import Cache
from openood_diffnb.core.destinations import Destination
from openood_diffnb.core.files import write_text
from openood_diffnb.core.options import parse_assignments
from openood_diffnb.core.processes import is_main
from openood_diffnb.data.images import ImageSet
from openood_diffnb.denoisers.base import Denoiser
from openood_diffnb.detectors.base import Context, Detector
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.scoring import Scorer, fit
from openood_diffnb.report.markdown import markdown_table

from .record import record

PUBLIC_CIFAR10 = "google/ddpm-cifar10-32"
CONTROLS = {"lead": "benchmarks.accuracy.lead:Lead"}
Rows = Sequence[Sequence[object]]


@dataclass(frozen=True)
class LimitedBenchmark(Benchmark):
    limit: int | None = None
    train_limit: int | None = None

    def _read(self, listed: ListFile | None, what: str, classes: int | None) -> ImageSet:
        images = super()._read(listed, what, classes)
        return images.spread((self.train_limit if what == "train" else self.limit) or len(images))


@dataclass
class Lab:
    name: str
    identity: str
    data_root: Path
    classifier_spec: str | None
    denoiser_source: str | None
    limit: int | None
    train_limit: int | None
    assignments: dict[str, str]
    out: Path
    table: str | None

    def load(self, configs: Sequence[Path] = ()) -> Benchmark:
        whole = load_benchmark(self.identity, self.data_root, configs)
        return LimitedBenchmark(**vars(whole), limit=self.limit, train_limit=self.train_limit)

    @cached_property
    def benchmark(self) -> Benchmark:
        return self.load()

    @property
    def spec(self) -> str:
        if self.classifier_spec is None:
            raise DiffNBError("this experiment needs --classifier")
        return self.classifier_spec

    @cached_property
    def model(self) -> Model:
        return load_model(self.spec)

    @cached_property
    def classifier(self) -> TorchClassifier:
        found = wrap_model(self.model, suited_to(self.benchmark, {"": self.model}))
        assert isinstance(found, TorchClassifier)
        return found

    @cached_property
    def denoiser(self) -> Denoiser:
        return load_denoiser(self.denoiser_source or PUBLIC_CIFAR10)

    @cached_property
    def context(self) -> Context:
        return self.benchmark.context()

    @cached_property
    def cache(self) -> Cache:
        return Cache.default()

    def setup(self, name: str, /, **options: Any) -> Setup:
        """The defaults, then whichever of `--denoiser` and `--set` apply, then `options`."""
        setup = Setup.named(CONTROLS.get(name, name))
        given = {"denoiser": self.denoiser_source or "auto", **self.assignments}
        return setup.assigned({k: v for k, v in given.items() if k in setup.args} | options)

    def detector(self, name: str, /, **options: Any) -> Detector[Any]:
        return self.fitted(self.setup(name, **options))

    def fitted(self, setup: Setup) -> Detector[Any]:
        detector = setup.build(self.classifier, self.context)
        train = self.benchmark.train.remembering() if detector.needs_training_images else None
        return fit(detector, train, self.cache)

    def confs(self, detector: Detector[Any], sets: Mapping[str, ImageSet]) -> dict[str, np.ndarray]:
        scorer = Scorer(detector, self.cache, every_stage=True)
        return {name: scorer.score(images, name).conf for name, images in sets.items()}

    @property
    def near_sets(self) -> dict[str, ImageSet]:
        """The ID test set, then the near-OOD sets."""
        benchmark = self.benchmark
        return {n: benchmark.test_sets[n] for n in (benchmark.name, *benchmark.groups["nearood"])}

    @property
    def validation_sets(self) -> dict[str, ImageSet]:
        return {"ID val": self.benchmark.val, "OOD val": self.benchmark.ood_val}

    def auroc(self, detector: Detector[Any], sets: Mapping[str, ImageSet] | None = None) -> float:
        """The first set against each of the others, averaged. By default, near-OOD AUROC."""
        inside, *outside = self.confs(detector, sets or self.near_sets).values()
        return float(np.mean([auroc(inside, conf) for conf in outside]))

    def report(
        self, rows: Rows, figure: Figure | None = None, sets: Mapping[str, ImageSet] | None = None
    ) -> None:
        """Print the table, and write it and the figure to `out`, with the sizes of `sets`."""
        if not is_main():
            return
        cells = [[f"{x:.2f}" if isinstance(x, float) else x for x in row] for row in rows]
        images = ", ".join(f"{name} {len(s):,}" for name, s in (sets or {}).items())
        text = markdown_table(cells) + (f"\nImages: {images}.\n" if images else "")
        click.echo(text)
        if self.table:
            record(self.table, cells, images)
        with Destination(self.out, self.name, []) as out, out.writing() as scratch:
            write_text(scratch / f"{self.name}.md", text)
            if figure is not None:
                figure.savefig(scratch / f"{self.name}.png", dpi=110)


def experiment(limit: int | None = None) -> Callable[[Callable[..., None]], click.Command]:
    """Make `function(lab, **its_own_options)` a command. `limit` is its default size."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @click.command()
        @id_option
        @data_root_option
        @click.option("--classifier", "classifier_spec", metavar="SPEC")
        @click.option("--denoiser", "denoiser_source", help="A hub name or a folder.")
        @click.option("--limit", type=click.IntRange(1), default=limit, help="Images per set.")
        @click.option("--train-limit", type=click.IntRange(1), help="Training images.")
        @set_option
        @click.option("--out", type=FOLDER, default="runs/benchmarks", show_default=True)
        @click.option("--record", "table", metavar="NAME", help="Store it as results/NAME.csv.")
        @functools.wraps(function)
        def command(**given: Any) -> None:
            shared = {key: given.pop(key) for key in list(given) if key in Lab.__annotations__}
            try:
                shared["assignments"] = parse_assignments(shared["assignments"])
                shared["identity"] = shared["identity"] or "cifar10"
                function(Lab(function.__module__.rpartition(".")[2], **shared), **given)
            except DiffNBError as error:
                raise click.ClickException(str(error)) from error

        return command

    return decorate


@contextmanager
def empty_cache() -> Iterator[Path]:
    """For timings: nothing that is stored counts, here or in a child process."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, DIFFNB_CACHE=folder):
        yield Path(folder)


@contextmanager
def counting_passes(denoiser: Denoiser) -> Iterator[list[int]]:
    """The size of each batch that goes through the denoiser's main UNet in the block."""
    batches: list[int] = []
    with denoiser.backbone().unet.conv_in.register_forward_pre_hook(
        lambda _, inputs: batches.append(len(inputs[0]))
    ):
        yield batches


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
