"""Entering our components into OpenOOD, which has no plugin hook."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..core.checkpoints import read_checkpoint
from ..core.errors import DiffNBError
from ..core.execution import pick_device
from ..detectors.registry import is_postprocessor
from . import training
from .importing import cuda_meaning, import_host
from .paths import typed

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
    _register_postprocessors()
    _register_training()
    _guard_pipelines()
    _take_any_text()
    _adapt_evaluator()
    _registered = True


def _is_our_postprocessor(name: str) -> bool:
    """A name that OpenOOD has too stays its own."""
    taken = importlib.import_module("openood.evaluation_api.postprocessor").postprocessors
    return name in typed.aliases or (name not in taken and is_postprocessor(name))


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


def _register_postprocessors() -> None:
    from .postprocessor import DiffusionPostprocessor

    @_wraps("evaluation_api.postprocessor", "get_postprocessor")
    def for_api(original: Any, config_root: str, postprocessor_name: str, id_data_name: str) -> Any:
        if not _is_our_postprocessor(postprocessor_name):
            return original(config_root, postprocessor_name, id_data_name)
        folder = Path(config_root, "postprocessors").resolve()
        return DiffusionPostprocessor(postprocessor_name, id_data_name, folder)

    @_wraps("postprocessors.utils", "get_postprocessor")
    def for_main(original: Any, config: Any) -> Any:
        given = config.postprocessor
        if not _is_our_postprocessor(given.name):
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
            anchor = list(net.state_dict())[-1]
            net.load_state_dict(read_checkpoint(Path(network_config.checkpoint), anchor))
        except RuntimeError as error:
            raise DiffNBError(
                f"{network_config.checkpoint} does not fit a {network_config.name} with "
                f"{network_config.num_classes} classes: {error}"
            ) from error
        return net


def _guard_pipelines() -> None:
    def is_ours(config: Any) -> bool:
        postprocessor, trainer = config.postprocessor or {}, config.trainer or {}
        ours = _is_our_postprocessor(postprocessor.get("name") or "")
        return ours or trainer.get("name") == training.NAME

    @_wraps("pipelines.utils", "get_pipeline")
    def pipeline(original: Any, config: Any) -> Any:
        # OpenOOD reports success after loading part of a checkpoint, or none of it.
        if config.pipeline.name == "test_ood" and config.network.name.startswith("resnet"):
            config.network.load_strictly = True
        built = original(config)
        built.run = cuda_meaning(pick_device())(built.run)
        return built

    @_wraps("utils.launch", "launch")
    def launch(original: Any, main: Any, gpus: int, num_machines: int = 1, **rest: Any) -> Any:
        if gpus * num_machines > 1 and any(map(is_ours, rest.get("args", ()))):
            raise DiffNBError(
                "OpenOOD's multi-GPU launcher never gathers scores. Use --num_gpus 1, or\n"
                f"    torchrun --nproc-per-node {gpus} -m openood_diffnb eval ...   (or train)"
            )
        return original(main, gpus, num_machines, **rest)


def _take_any_text() -> None:
    """OpenOOD evaluates what follows a colon in an argument as a type, and splits at every `=`."""
    from openood.utils import Config

    host_parse_args = Config.parse_args

    def parse_args(self: Any, cmd_args: list[str] | None = None, strict: bool = True) -> Any:
        pending, others = list(sys.argv[1:] if cmd_args is None else cmd_args), []
        while pending:
            key, joined, value = (argument := pending.pop(0)).removeprefix("--").partition("=")
            words = [argument] if joined or not pending else [argument, value := pending.pop(0)]
            is_typed = value.rpartition(":")[2] in ("str", "int", "float", "bool")
            if key in self and {":", "="} & set(value) and not is_typed:
                self[key] = value
            else:
                others += words
        return host_parse_args(self, others, strict)

    Config.parse_args = parse_args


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
        setattr(Evaluator, method, _beside_network(getattr(Evaluator, method)))


def _beside_network(method: Callable[..., Any]) -> Callable[..., Any]:
    """Have the Evaluator put its images on the device that the user put the network on."""

    @functools.wraps(method)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        net = self.net if hasattr(self, "net") else args[0] if args else kwargs["net"]
        weights = net.parameters() if isinstance(net, torch.nn.Module) else iter(())
        with cuda_meaning(next((weight.device for weight in weights), None) or pick_device()):
            return method(self, *args, **kwargs)

    return wrapped


def _forget(scores: dict[str, Any]) -> None:
    for key, value in scores.items():
        if isinstance(value, dict):
            _forget(value)
        else:
            scores[key] = None
