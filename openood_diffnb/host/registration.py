"""Entering our components into OpenOOD, which has no plugin hook."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..detectors.registry import postprocessor_names
from ..errors import DiffNBError
from ..storage import read_checkpoint
from . import training
from .importing import import_host, without_cuda

_registered = False


def register(root: str | os.PathLike[str] | None = None) -> None:
    """Make OpenOOD offer our postprocessors, and the `denoiser` network, trainer and evaluator.

    Call it before importing OpenOOD, which does not import by itself on a current stack. The
    checkout is `root`, or $OPENOOD_ROOT, or the importable one. A second call does nothing.
    """
    global _registered
    if _registered:
        return
    import_host(None if root is None else Path(root))
    taken = importlib.import_module("openood.evaluation_api.postprocessor").postprocessors
    names = set(postprocessor_names()) - taken.keys()
    _register_postprocessors(names)
    _register_training()
    _guard_pipelines(names)
    _adapt_evaluator()
    _registered = True


def _wraps(module: str, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace an OpenOOD function wherever it was imported. The wrapper gets the original first."""
    original = getattr(importlib.import_module(f"openood.{module}"), name)

    def install(wrapper: Callable[..., Any]) -> None:
        replacement = functools.wraps(original)(functools.partial(wrapper, original))
        for loaded_name, loaded in list(sys.modules.items()):
            if (
                loaded_name.split(".")[0] in ("openood", "__main__")
                and vars(loaded).get(name) is original
            ):
                setattr(loaded, name, replacement)

    return install


def _register_postprocessors(names: set[str]) -> None:
    from .postprocessor import DiffusionPostprocessor

    @_wraps("evaluation_api.postprocessor", "get_postprocessor")
    def for_api(original: Any, config_root: str, postprocessor_name: str, id_data_name: str) -> Any:
        if postprocessor_name not in names:
            return original(config_root, postprocessor_name, id_data_name)
        stem = Path(config_root, "postprocessors", postprocessor_name).resolve()
        yml, yaml = stem.with_suffix(".yml"), stem.with_suffix(".yaml")
        return DiffusionPostprocessor(
            postprocessor_name, id_data_name, yaml if yaml.exists() and not yml.exists() else yml
        )

    @_wraps("postprocessors.utils", "get_postprocessor")
    def for_main(original: Any, config: Any) -> Any:
        given = config.postprocessor
        if given.name not in names:
            return original(config)
        postprocessor = DiffusionPostprocessor(given.name, config.dataset.name, given)
        given.APS_mode = postprocessor.APS_mode
        return postprocessor


def _register_training() -> None:
    @_wraps("trainers.utils", "get_trainer")
    def trainer(original: Any, net: Any, train_loader: Any, val_loader: Any, config: Any) -> Any:
        build = training.DenoiserTrainer if config.trainer.name == training.NAME else original
        return build(net, train_loader, val_loader, config)

    @_wraps("evaluators.utils", "get_evaluator")
    def evaluator(original: Any, config: Any) -> Any:
        ours = config.evaluator.name == training.NAME
        return (training.DenoiserEvaluator if ours else original)(config)

    @_wraps("networks.utils", "get_network")
    def network(original: Any, network_config: Any) -> Any:
        if network_config.name == training.NAME:
            return training.denoiser_network(network_config)
        if not (network_config.pretrained and network_config.load_strictly):
            return original(network_config)
        net = original(network_config(pretrained=False))
        try:
            net.load_state_dict(read_checkpoint(Path(network_config.checkpoint)))
        except RuntimeError as error:
            raise DiffNBError(
                f"{network_config.checkpoint} does not fit a {network_config.name} with "
                f"{network_config.num_classes} classes: {error}"
            ) from error
        return net


def _guard_pipelines(names: set[str]) -> None:
    def is_ours(config: Any) -> bool:
        postprocessor, trainer = config.postprocessor or {}, config.trainer or {}
        return postprocessor.get("name") in names or trainer.get("name") == training.NAME

    @_wraps("pipelines.utils", "get_pipeline")
    def pipeline(original: Any, config: Any) -> Any:
        # OpenOOD reports success after loading part of a checkpoint, or none of it.
        if config.pipeline.name == "test_ood" and config.network.name.startswith("resnet"):
            config.network.load_strictly = True
        built = original(config)
        built.run = without_cuda()(built.run)
        return built

    @_wraps("utils.launch", "launch")
    def launch(original: Any, main: Any, gpus: int, num_machines: int = 1, **rest: Any) -> Any:
        if gpus * num_machines > 1 and any(map(is_ours, rest.get("args", ()))):
            raise DiffNBError(
                "OpenOOD's multi-GPU launcher never gathers scores. Use --num_gpus 1, or\n"
                f"    torchrun --nproc-per-node {gpus} -m openood_diffnb eval ...   (or train)"
            )
        return original(main, gpus, num_machines, **rest)


def _adapt_evaluator() -> None:
    from openood.evaluation_api import Evaluator

    from .postprocessor import DiffusionPostprocessor

    host_eval_ood, host_classify = Evaluator.eval_ood, Evaluator._classifier_inference

    @functools.wraps(host_eval_ood)
    def eval_ood(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.postprocessor, DiffusionPostprocessor) and not self.metrics["id_acc"]:
            _forget(self.scores)  # they may come from a stale pickle; ours are stored by content
        return host_eval_ood(self, *args, **kwargs)

    def classify(self: Any, data_loader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(self.postprocessor, DiffusionPostprocessor):
            return host_classify(self, data_loader, *args, **kwargs)
        if data_loader is self.dataloader_dict["id"]["test"] and self.scores["id"]["test"]:
            pred, _, label = self.scores["id"]["test"]
        else:
            pred, label = self.postprocessor.predictions(self.net, data_loader)
        return torch.as_tensor(pred), torch.as_tensor(label)

    Evaluator.eval_ood, Evaluator._classifier_inference = eval_ood, classify
    for method in ("__init__", "eval_ood", "eval_acc", "hyperparam_search"):
        setattr(Evaluator, method, without_cuda()(getattr(Evaluator, method)))


def _forget(scores: dict[str, Any]) -> None:
    for key, value in scores.items():
        if isinstance(value, dict):
            _forget(value)
        else:
            scores[key] = None
