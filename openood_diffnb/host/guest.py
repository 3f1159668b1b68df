"""OpenOOD's own postprocessors, run by `diffnb eval` on our image lists."""

import copy
import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import yaml
from torch import nn
from torch.utils.data import DataLoader, Dataset

from ..benchmark.datasets import Benchmark
from ..benchmark.evaluation import Job
from ..benchmark.metrics import auroc
from ..benchmark.runs import SeedResult
from ..benchmark.search import best_point
from ..classifiers.network import TorchClassifier
from ..classifiers.resnet import ResNet18
from ..core.cache import Cache
from ..core.config import read_config, section
from ..core.errors import DiffNBError
from ..core.processes import on_main
from ..data.images import ImageSet, require_finite
from ..detectors.base import Context
from ..detectors.registry import Setup
from ..detectors.scoring import Scores
from .importing import import_host, without_cuda

PREFIX = "openood."  # selects OpenOOD's version of a postprocessor that we have too
# The networks that OpenOOD's Evaluator puts around the classifier for these postprocessors.
WRAPPERS = {
    "react": "ReactNet",
    "ash": "ASHNet",
    "scale": "ScaleNet",
    "adascale_a": "AdaScaleANet",
    "adascale_l": "AdaScaleLNet",
}


def _host_postprocessors() -> Mapping[str, Any]:
    return importlib.import_module("openood.evaluation_api.postprocessor").postprocessors


def host_setup(name: str) -> Setup:
    """One of OpenOOD's postprocessors with the options in its checkout."""
    method = name.removeprefix(PREFIX)
    path = import_host() / "configs" / "postprocessors" / f"{method}.yml"
    if method not in _host_postprocessors() or not path.is_file():
        raise DiffNBError(f"OpenOOD has no postprocessor `{method}` either")
    given = section(read_config(path), "postprocessor", path)
    known = {"name", "APS_mode", "postprocessor_args", "postprocessor_sweep"}
    return Setup(name, method).configured({k: given[k] for k in known & given.keys()}, path)


class _Rows(Dataset[dict[str, Any]]):
    """The batch format of OpenOOD's `ImglistDataset`."""

    def __init__(self, images: ImageSet, classifier: TorchClassifier) -> None:
        self.images, self.classifier, self.num_classes = images, classifier, classifier.classes

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> dict[str, Any]:
        data = self.classifier.normalize(self.images.read([index])[0] / 255)
        label, name = self.images.require_labels()[index], self.images.names[index]
        return {"data": data, "data_aux": data, "label": label, "index": index, "image_name": name}


@dataclass(frozen=True)
class HostPostprocessor:
    setup: Setup

    def job(
        self,
        classifier: TorchClassifier,
        benchmark: Benchmark,
        context: Context,
        cache: Cache | None,
    ) -> Job:
        batch_size = context.execution.batch_size or classifier.max_batch
        return HostJob(self.setup, classifier, benchmark, batch_size)


class HostJob:
    def __init__(
        self, setup: Setup, classifier: TorchClassifier, benchmark: Benchmark, batch_size: int
    ) -> None:
        self.setup, self.classifier, self.benchmark = setup, classifier, benchmark

        def loader(images: ImageSet) -> DataLoader[dict[str, Any]]:
            return DataLoader(_Rows(images, classifier), batch_size)

        self.tests = {name: loader(images) for name, images in benchmark.test_sets.items()}
        self.inside = {s: loader(getattr(benchmark, s)) for s in ("train", "val", "test")}
        self.outside = {"val": loader(benchmark.ood_val)}

    def run(self) -> SeedResult:
        return on_main(without_cuda()(self._run))

    def _network(self) -> nn.Module:
        net = copy.deepcopy(self.classifier.net)  # some postprocessors change their network
        if isinstance(net, ResNet18):  # put its layers in OpenOOD's class, which has more methods
            twin = importlib.import_module("openood.networks").ResNet18_32x32()
            for name, layer in net.named_children():
                setattr(twin, name, layer)
            twin.feature_size, net = net.feature_size, twin
        if wrapper := WRAPPERS.get(self.setup.method):
            net = getattr(importlib.import_module("openood.evaluation_api.evaluator"), wrapper)(net)
        return net.eval().to(memory_format=self.classifier.layout)

    def _run(self) -> SeedResult:
        from openood.postprocessors.info import num_classes_dict
        from openood.utils import Config

        setup, net, start = self.setup, self._network(), time.perf_counter()
        num_classes_dict.setdefault(self.benchmark.name, self.classifier.classes)
        sweep = {f"{key}_list": values for key, values in setup.sweep.items()}
        args = {k: yaml.safe_load(v) if isinstance(v, str) else v for k, v in setup.args.items()}
        given = {"name": setup.method, "postprocessor_args": args, "postprocessor_sweep": sweep}
        config = Config({"postprocessor": given, "dataset": {"name": self.benchmark.name}})
        postprocessor = _host_postprocessors()[setup.method](config)
        postprocessor.setup(net, self.inside, self.outside)
        chosen, tried = self._search(postprocessor, net) if setup.searches else ({}, [])
        fitted = time.perf_counter()
        scores = {}
        for name, images in self.benchmark.test_sets.items():
            pred, conf, label = postprocessor.inference(net, self.tests[name], False)
            require_finite(torch.from_numpy(conf), images.names, "the score")
            scores[name] = Scores(pred, conf, label, np.array(images.names))
        count = sum(len(each.conf) for each in scores.values())
        facts = {
            "options": setup.args | chosen,
            "search": tried,
            "model_hashes": {"classifier": self.classifier.fingerprint(["logits"])},
            "outlier_data": False,
            "extra_model": None,
            "train_images": len(self.benchmark.train),
            "fit_seconds": round(fitted - start, 1),
            "images_computed": count,
            "images_per_second": count / (time.perf_counter() - fitted),
        }
        return SeedResult(scores, facts)

    def _search(
        self, postprocessor: Any, net: nn.Module
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        setup, tried = self.setup, []
        for point in setup.points():
            postprocessor.set_hyperparam([point[key] for key in setup.sweep])
            sides = (self.inside["val"], self.outside["val"])
            confs = [postprocessor.inference(net, loader, False)[1] for loader in sides]
            tried.append({"point": point, "auroc": auroc(*confs)})
        chosen = best_point(setup.name, tried, (self.benchmark.val, self.benchmark.ood_val))
        postprocessor.set_hyperparam([chosen[key] for key in setup.sweep])
        return chosen, tried
