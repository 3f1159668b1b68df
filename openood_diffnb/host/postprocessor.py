"""Any of our detectors as an OpenOOD postprocessor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from openood.postprocessors import BasePostprocessor
from torch import Tensor, nn

from ..benchmark.scoring import Scorer
from ..benchmark.search import check_search, fit_and_search
from ..config import read_config, section
from ..detectors.base import InDistribution
from ..detectors.classifier import TorchClassifier
from ..detectors.registry import Setup
from ..errors import DiffNBError
from ..images import ImageSet
from .loaders import Preprocessing, listed_images


class DiffusionPostprocessor(BasePostprocessor):
    """Reads each loader's files itself, and scores them through the score store."""

    def __init__(self, name: str, id_name: str, given: Path | Mapping[str, Any] | None = None):
        """`given` is a config's `postprocessor` section, or a YAML file that may not exist."""
        super().__init__(config=None)
        self._arguments = name, id_name, given
        self.plan = Setup.named(name)
        if isinstance(given, Mapping):
            self.plan = self.plan.configured(given, "the postprocessor's config")
        elif given is not None and given.exists():
            self.plan = self.plan.configured(
                section(read_config(given), "postprocessor", given), given
            )
        self.plan.options()
        self.data = InDistribution(id_name, f"--id {id_name} --data-root data")
        self.APS_mode, self.hyperparam_search_done = self.plan.searches, False
        self.args_dict = self.plan.sweep

    def __reduce__(self) -> tuple[Any, ...]:
        # scripts/eval_ood.py reuses a pickle for ever, so one holds only where to find the config.
        return type(self), self._arguments

    def setup(self, net: nn.Module, id_loader_dict: Any, ood_loader_dict: Any) -> None:
        id_dataset = id_loader_dict["test"].dataset
        self.preprocessing = Preprocessing(id_dataset.transform_image)
        self._id_datasets = [loader.dataset for loader in id_loader_dict.values()]
        self._classes = id_dataset.num_classes
        self._adopt(net)
        groups = [ood_loader_dict.get(key, {}) for key in ("near", "far", "nearood", "farood")]
        for loader in (id_loader_dict["test"], *(x for group in groups for x in group.values())):
            self._images(loader)  # a missing image must not surface after hours of work
        needed = check_search(self.detector, self.plan)
        self.train = self._images(id_loader_dict["train"]) if needed else None
        searched = (id_loader_dict["val"], ood_loader_dict["val"]) if self.plan.searches else ()
        # Searching now spares main.py a pass over the ID test set with options that then change.
        # OpenOOD's own search finds these scores stored.
        fit_and_search(self.detector, self.plan, self.train, [self._images(x) for x in searched])

    def _images(self, loader: Any) -> ImageSet:
        dataset = loader.dataset
        labelled = "csid" in dataset.name or any(dataset is known for known in self._id_datasets)
        return listed_images(loader, self.preprocessing, labelled)

    def _adopt(self, net: nn.Module) -> None:
        """Use `net` as it is now, fitting again if its weights are not the ones fitted on."""
        classifier = TorchClassifier(net, self.preprocessing.normalization, self.preprocessing.size)
        if classifier.classes != self._classes:
            raise DiffNBError(
                f"the classifier has {classifier.classes} classes, "
                f"but {self.data.name} has {self._classes}"
            )
        self._net = net
        if not hasattr(self, "train"):
            self.detector = self.plan.build(classifier, self.data)
        else:
            self.detector.classifier = classifier
            self.detector.retune(self.train)

    def postprocess(self, net: nn.Module, data: Tensor) -> tuple[Tensor, Tensor]:
        if net is not self._net:
            self._adopt(net)
        return self.detector(self.preprocessing.to_pixels(data))

    def inference(
        self, net: nn.Module, data_loader: Any, progress: bool = True
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._adopt(net)
        scores = Scorer(self.detector).score(self._images(data_loader), self.plan.name, progress)
        return scores.pred, scores.conf, scores.label

    def predictions(self, net: nn.Module, data_loader: Any) -> tuple[np.ndarray, np.ndarray]:
        """The bare classifier's `pred`, and the labels."""
        self._adopt(net)
        bare = Setup.named("msp").build(self.detector.classifier, self.data)
        scores = Scorer(bare).score(self._images(data_loader), "Accuracy")
        return scores.pred, scores.label

    def set_hyperparam(self, hyperparam: list[Any]) -> None:
        self.detector.retune(self.train, **dict(zip(self.args_dict, hyperparam, strict=True)))

    def get_hyperparam(self) -> dict[str, Any]:
        return {key: getattr(self.detector.options, key) for key in self.args_dict}
