"""Any of our detectors as an OpenOOD postprocessor."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from openood.postprocessors import BasePostprocessor
from torch import Tensor, nn

from ..benchmark.declarations import declare
from ..benchmark.search import Search, best_point
from ..benchmark.sections import GROUPS
from ..classifiers.network import TorchClassifier
from ..core.cache import Cache
from ..core.config import read_config, section
from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..data.images import ImageSet
from ..data.preprocessing import Pipeline
from ..detectors.base import Context
from ..detectors.registry import Setup
from ..detectors.scoring import Scorer
from ..networks import NETWORK_OPTIONS
from .loaders import listed_images
from .paths import typed


def _configured(name: str, given: Path | Mapping[str, Any] | None) -> Setup:
    setup = Setup.named(typed.postprocessor(name))
    if isinstance(given, Mapping):
        setup = setup.configured(given, "the postprocessor's config")
    elif given is not None:
        files = (given / f"{setup.name}{suffix}" for suffix in (".yml", ".yaml"))
        if path := next(filter(Path.exists, files), None):
            setup = setup.configured(section(read_config(path), "postprocessor", path), path)
    networks = {k: typed.path(v) for k, v in setup.args.items() if k in NETWORK_OPTIONS}
    setup = replace(setup, args=setup.args | networks)
    setup.options()
    return setup


class DiffusionPostprocessor(BasePostprocessor):
    """Reads each loader's files itself, and scores them through the cache."""

    def __init__(self, name: str, id_name: str, given: Path | Mapping[str, Any] | None = None):
        """`given` is a config's `postprocessor` section, or a folder that may hold `<name>.yml`."""
        super().__init__(config=None)
        self._arguments, self.id_name = (name, id_name, given), id_name
        self.plan, self.cache = _configured(name, given), Cache.default()
        self.APS_mode, self.hyperparam_search_done = self.plan.searches, False
        self.args_dict = self.plan.sweep

    def __reduce__(self) -> tuple[Any, ...]:
        # scripts/eval_ood.py reuses a pickle for ever, so one holds only where to find the config.
        return type(self), self._arguments

    def setup(self, net: nn.Module, id_loader_dict: Any, ood_loader_dict: Any) -> None:
        self._inside, self._outside = id_loader_dict, ood_loader_dict
        self.preprocessing = Pipeline(id_loader_dict["test"].dataset.transform_image)
        groups = [ood_loader_dict.get(key, {}) for key in ("near", "far", *GROUPS)]
        # Every list is read now: a missing image must not surface after hours of work.
        self._images(id_loader_dict["test"])
        ood_sets = {name: self._images(x) for group in groups for name, x in group.items()}
        self.search, self._net = self._search(self._classifier(net)), net
        # Searching now spares main.py a pass over the ID test set with options that then change.
        # OpenOOD's own search finds these scores stored.
        self.detector, tried = self.search.run()
        self._fitted_on = self.detector.outputs.fingerprint
        self.APS_mode = self.search.setup.searches
        self._point = best_point(self.plan.name, tried, self.search.validation) if tried else {}
        print(f"{self.plan.name} runs on {self.detector.classifier.device}", flush=True)
        if extra := declare(self.detector, ood_sets)["extra_model"]:
            print(f"{self.plan.name} uses: {extra}", flush=True)  # OpenOOD logs what is printed

    def _images(self, loader: Any) -> ImageSet:
        inside = any(loader.dataset is known.dataset for known in self._inside.values())
        augmented = loader.dataset is getattr(self._inside.get("train"), "dataset", None)
        return listed_images(loader, inside or "csid" in loader.dataset.name, augmented)

    def _classifier(self, net: nn.Module) -> TorchClassifier:
        classifier = TorchClassifier(
            net, self.preprocessing.normalization, self.preprocessing.shape
        )
        if classifier.classes != (expected := self._inside["test"].dataset.num_classes):
            raise DiffNBError(
                f"the classifier has {classifier.classes} classes, "
                f"but {self.id_name} has {expected}"
            )
        return classifier

    def _search(self, classifier: TorchClassifier) -> Search:
        arguments = f"--id {self.id_name} --data-root data"
        return Search(
            self.plan,
            classifier,
            Context(self.id_name, arguments, Execution(classifier.device)),
            lambda: self._images(self._inside["train"]),
            self._validation,
            self.cache,
        )

    def _validation(self) -> list[ImageSet]:
        """None, if the config gives a list of ID images as the OOD one."""
        given = self._outside["val"].dataset.imglist
        if any(given == self._inside[split].dataset.imglist for split in ("val", "test")):
            return []
        return [self._images(side["val"]) for side in (self._inside, self._outside)]

    def _adopt(self, net: nn.Module) -> None:
        """Use `net` as it is now, fitting again if it is not the one fitted on."""
        classifier, outputs = self._classifier(net), self.detector.classifier_outputs
        if net is not self._net or classifier.fingerprint(outputs) != self._fitted_on:
            self._net, self._fitted_on = net, classifier.fingerprint(outputs)
            self.search = self._search(classifier)
            self.detector = self.search.fitted(self._point)

    def postprocess(self, net: nn.Module, data: Tensor) -> tuple[Tensor, Tensor]:
        if net is not self._net:
            self._adopt(net)
        return self.detector(self.preprocessing.to_pixels(data))

    def inference(
        self, net: nn.Module, data_loader: Any, progress: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._adopt(net)
        scorer = Scorer(self.detector, self.cache)
        scores = scorer.score(self._images(data_loader), self.plan.name, progress)
        return scores.pred, scores.conf, scores.label

    def predictions(self, net: nn.Module, data_loader: Any) -> tuple[np.ndarray, np.ndarray]:
        """The bare classifier's `pred`, and the labels."""
        bare = Setup.named("msp").build(self._classifier(net), self.search.context)
        scores = Scorer(bare, self.cache).score(self._images(data_loader), "Accuracy")
        return scores.pred, scores.label

    def set_hyperparam(self, hyperparam: list[Any]) -> None:
        self._point = dict(zip(self.args_dict, hyperparam, strict=True))
        self.detector = self.search.fitted(self._point)

    def get_hyperparam(self) -> dict[str, Any]:
        return {key: getattr(self.detector.options, key) for key in self.args_dict}
