"""OpenOOD's own postprocessors, run by `diffnb eval` on our image lists."""

import importlib
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import yaml
from torch import nn

from ..benchmark.datasets import Benchmark
from ..benchmark.evaluation import Job
from ..benchmark.metrics import auroc
from ..benchmark.runs import SeedResult
from ..benchmark.search import best_point
from ..classifiers.base import Classifier
from ..classifiers.network import TorchClassifier
from ..core.batching import Batching
from ..core.cache import Cache
from ..core.errors import DiffNBError, suggestion
from ..core.prefetch import ahead
from ..core.processes import on_main
from ..data.images import ImageSet, require_finite
from ..detectors.base import Context
from ..detectors.registry import Setup
from ..detectors.scoring import Scorer, Scores
from .importing import cuda_meaning
from .methods import host_postprocessors, host_setup, hyperparameters, needs_of
from .networks import host_network

HOST_BATCH = 200


@dataclass(frozen=True)
class _Loader:
    """What OpenOOD's postprocessors use of a `DataLoader` over its `ImglistDataset`."""

    dataset: ImageSet
    classifier: TorchClassifier
    batch_size: int

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        images, size = self.dataset, self.batch_size
        chunks = [range(len(images))[start : start + size] for start in range(0, len(images), size)]
        for rows, pixels in zip(chunks, ahead(images.read, chunks), strict=True):
            data, part = self.classifier.normalize(pixels / 255), slice(rows.start, rows.stop)
            yield {
                **dict.fromkeys(("data", "data_aux"), data),
                "label": torch.tensor(images.require_labels()[part]),
                "index": torch.tensor(rows),
                "image_name": images.names[part],
            }


def _typed(value: Any) -> Any:
    """`--set` gives text, and OpenOOD's options have no types to convert it."""
    if not isinstance(value, str):
        return value
    with suppress(yaml.YAMLError, ValueError):
        value = yaml.safe_load(value)
        return float(value) if isinstance(value, str) else value  # YAML takes 1e-3 for text
    return value


@dataclass(frozen=True)
class HostPostprocessor:
    setup: Setup

    def __post_init__(self) -> None:
        method, defaults = self.setup.method, host_setup(self.setup.method)
        known = [*defaults.args, *defaults.sweep]
        for key in (*self.setup.args, *self.setup.sweep):
            if key not in known:
                raise DiffNBError(f"{method}: unknown option `{key}` {suggestion(key, known)}")
            given = _typed(self.setup.args.get(key, 0))
            if isinstance(defaults.args.get(key), int | float) and not isinstance(
                given, int | float
            ):
                raise DiffNBError(f"{method}: {key}={given!r} is not a number")
        for package in needs_of(method).packages:
            try:
                importlib.import_module(package)
            except ImportError as error:
                raise DiffNBError(f"OpenOOD's {method} needs the package `{package}`") from error

    def job(
        self, classifier: Classifier, benchmark: Benchmark, context: Context, cache: Cache | None
    ) -> Job:
        bare = Scorer(Setup.named("msp").build(classifier, context), cache)
        return HostJob(self.setup, bare, benchmark)


class HostJob:
    def __init__(self, setup: Setup, bare: Scorer, benchmark: Benchmark) -> None:
        classifier, self.needs = bare.detector.classifier, needs_of(setup.method)
        host_network(classifier, setup.method)  # refuses a network that will not do
        assert isinstance(classifier, TorchClassifier)
        self.bare, self.classifier, self.benchmark = bare, classifier, benchmark
        self.validation = benchmark.validation() if setup.searches else []
        self.setup = setup if self.validation else setup.at({})
        self.lists = {name: getattr(benchmark, name) for name in self.needs.lists}
        if key := self.needs.below_feature:
            length = classifier.trial("feature")[0].shape[1]
            if (value := _typed(setup.args[key])) >= length:
                raise DiffNBError(
                    f"OpenOOD's {setup.method} needs {key} below the feature's {length} values, "
                    f"not {value}; try --set {setup.name}.{key}={length // 2}"
                )

    def run(self) -> SeedResult:
        """`pred` is the bare network's, as the accuracy in OpenOOD's Evaluator is."""
        confs, facts = on_main(self._run_safely)
        scores = {}
        for name, images in self.benchmark.test_sets.items():
            bare = self.bare.score(images, "Accuracy")
            scores[name] = Scores(bare.pred, confs[name], bare.label, bare.image_name)
        return SeedResult(scores, facts)

    def _run_safely(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        size, device = self.classifier.batch_size or HOST_BATCH, self.classifier.device
        if self.needs.batches > 1:
            size = min(size, -(-len(self.lists["train"]) // self.needs.batches))
        try:
            with cuda_meaning(device):
                return Batching(size, device).retrying(self._run, size)
        except DiffNBError:
            raise
        except Exception as error:
            raise DiffNBError(f"OpenOOD's {self.setup.method} failed: {error!r}") from error

    def _run(self, batch_size: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        self._loader = partial(_Loader, classifier=self.classifier, batch_size=batch_size)
        setup, start = self.setup, time.perf_counter()
        net, order = host_network(self.classifier, setup.method), hyperparameters(setup.method)
        host_searches = host_setup(setup.method).search
        shared = (
            self._set_up(net, {}) if set(setup.sweep) <= set(order) or not setup.searches else None
        )

        def at(point: Mapping[str, Any]) -> Any:
            postprocessor, values = shared or self._set_up(net, point), setup.args | dict(point)
            if (order and host_searches) or point:
                postprocessor.set_hyperparam([_typed(values[key]) for key in order])
            return postprocessor

        tried = [
            {"point": point, "auroc": auroc(*self._confs(at(point), net, *self.validation))}
            for point in (setup.points() if setup.searches else ())
        ]
        chosen = best_point(setup.title, tried, self.validation) if tried else {}
        postprocessor, fitted, sets = at(chosen), time.perf_counter(), self.benchmark.test_sets
        confs = dict(zip(sets, self._confs(postprocessor, net, *sets.values()), strict=True))
        count = sum(map(len, confs.values()))
        return confs, {
            "options": {key: _typed(value) for key, value in (setup.args | chosen).items()},
            "search": tried,
            "model_hashes": {"classifier": self.classifier.fingerprint(["logits"])},
            "outlier_data": "ood_val" in self.lists,
            "extra_model": None,
            "train_images": len(self.lists.get("train", ())),
            "fit_seconds": round(fitted - start, 1),
            "images_computed": count,
            "images_per_second": count / (time.perf_counter() - fitted),
        }

    def _set_up(self, net: nn.Module, point: Mapping[str, Any]) -> Any:
        from openood.postprocessors.info import num_classes_dict
        from openood.utils import Config

        setup, benchmark = self.setup, self.benchmark
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        num_classes_dict[benchmark.name] = self.classifier.classes
        args = {key: _typed(value) for key, value in (setup.args | dict(point)).items()}
        sweep = {f"{key}_list": values for key, values in setup.sweep.items()}
        given = {"name": setup.method, "postprocessor_args": args, "postprocessor_sweep": sweep}
        dataset = benchmark.dataset.model_dump(include={"name", "num_classes", "image_size"})
        postprocessor = host_postprocessors()[setup.method](
            Config({"postprocessor": given, "dataset": dataset})
        )
        loaders = {
            name: self._loader(x) for name, x in (self.lists | {"test": benchmark.test}).items()
        }
        postprocessor.dataset_name = benchmark.name  # grood reads it, and nothing sets it
        postprocessor.setup(net, loaders, {"val": loaders.get("ood_val")})
        return postprocessor

    def _confs(self, postprocessor: Any, net: nn.Module, *sets: ImageSet) -> Iterator[np.ndarray]:
        for images in sets:
            conf = postprocessor.inference(net, self._loader(images), False)[1].reshape(-1)
            require_finite(torch.from_numpy(conf), images.names, "the score")
            yield conf
