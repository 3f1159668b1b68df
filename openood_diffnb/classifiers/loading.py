"""From what `--classifier` names, or an object in Python, to models."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.checkpoints import read_checkpoint
from ..core.code import import_object, split_reference
from ..core.errors import DiffNBError
from ..core.files import read_json
from .architectures import recognise
from .libraries import LIBRARIES, from_timm, from_transformers, own_transform
from .models import Model, read_program

CHECKPOINT_NAMES = ("best.ckpt", "ckpt.pth")
ModelLike = Any  # a spec, a module, an exported program, an ONNX model or session, or a `Model`
PathLike = str | os.PathLike[str]


def load_models(given: ModelLike, weights: PathLike | None = None) -> dict[str, Model]:
    """The models by seed name (`s0`, `s1`, ...). A single one has the name ``.

    A list stands for its members as seeds. `weights` is a checkpoint, or a folder of seeds, to
    load into the network that a spec builds.
    """
    if isinstance(given, Sequence | Mapping) and not isinstance(given, str):
        members = given.values() if isinstance(given, Mapping) else given
        found = [load_models(member, weights) for member in members]
        models = [model for seeds in found for model in seeds.values()]
        if not models:
            raise DiffNBError("no classifier is given")
        return found[0] if len(found) == 1 else {f"s{n}": model for n, model in enumerate(models)}
    if not isinstance(given, str | os.PathLike):
        if weights:
            raise DiffNBError("`weights` goes with a classifier's name, not with a live network")
        return {"": _as_model(given)}
    spec = os.fspath(given)
    if build := _builder(spec):
        if weights is None:
            return {"": build(None)}
        return {seed: _with_weights(build, file) for seed, file in _seeds(weights).items()}
    if weights:
        raise DiffNBError(f"{spec} has weights of its own, so --weights cannot be used with it")
    return {seed: _from_file(file) for seed, file in _seeds(spec).items()}


def load_model(given: ModelLike, weights: PathLike | None = None) -> Model:
    first, *others = load_models(given, weights).values()
    if others:
        raise DiffNBError(f"{weights or given} holds several classifiers; name one, such as its s0")
    return first


def _builder(spec: str) -> Callable[[int | None], Model] | None:
    """What builds the network, with its own weights or for a number of classes. None for a file."""
    path, (library, _, name) = Path(spec).expanduser(), spec.partition(":")
    if (path / "config.json").is_file() and not any((path / x).exists() for x in CHECKPOINT_NAMES):
        is_timm = "architecture" in read_json(path / "config.json")
        return lambda classes: (from_timm if is_timm else from_transformers)(str(path), classes)
    if path.suffix == ".py":
        raise DiffNBError(f"name the function that returns the network: {spec}:function")
    if path.exists():
        return None
    if library in LIBRARIES and name:
        return lambda classes: LIBRARIES[library](name, classes)
    if reference := split_reference(spec):
        return lambda _: _as_model(import_object(*reference)(), spec)
    is_file_name = path.suffix.lower() in (".ckpt", ".pt", ".pth", ".pt2", ".onnx", ".safetensors")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", spec) and not (path.parent.is_dir() or is_file_name):
        return lambda n: (from_timm if spec.startswith("timm/") else from_transformers)(spec, n)
    raise DiffNBError(
        f"the classifier {spec} does not exist. A name is like timm:resnet18, "
        "torchvision:resnet50 or microsoft/resnet-50"
    )


def _seeds(given: PathLike) -> dict[str, Path]:
    """A checkpoint, or those in a folder as OpenOOD's training leaves it."""
    if not (path := Path(given).expanduser()).exists():
        raise DiffNBError(f"the checkpoint {given} does not exist")
    if not path.is_dir():
        return {"": path}
    seeds = [child for child in path.iterdir() if re.fullmatch(r"s\d+", child.name)]
    folders = {seed.name: seed for seed in sorted(seeds, key=lambda s: int(s.name[1:]))}
    found = {}
    for name, folder in (folders or {"": path}).items():
        if not (files := [folder / x for x in CHECKPOINT_NAMES if (folder / x).is_file()]):
            raise DiffNBError(f"{folder} holds neither best.ckpt nor folders s0, s1, ...")
        found[name] = files[0]
    return found


def _origin(checkpoint: Path) -> str:
    """OpenOOD names a run's folder after its epochs."""
    epochs = re.search(r"_e(\d+)_lr", str(checkpoint.resolve()))
    return f"{epochs[1]} epochs" if epochs else ""


def _from_file(path: Path) -> Model:
    if (program := read_program(path)) is not None:
        return _as_model(program)
    name, net = recognise(path)
    return Model(net, name, _origin(path))


def _with_weights(build: Callable[[int | None], Model], checkpoint: Path) -> Model:
    model = build(2)
    if model.is_graph:
        raise DiffNBError("--weights needs a PyTorch module, not a script or a graph")
    names = [name for name, _ in model.net.named_parameters()]
    state = read_checkpoint(checkpoint, anchor=names[-1])
    if model.as_published:  # the last weight is the head's
        model = build(len(state[names[-1]]))
    try:
        model.net.load_state_dict(state)
    except RuntimeError as error:
        raise DiffNBError(f"{checkpoint} does not fit a {model.architecture}: {error}") from error
    return replace(model, origin=_origin(checkpoint), as_published=False)


def _as_model(net: Any, spec: str = "the classifier") -> Model:
    if isinstance(net, Model):
        return net
    while isinstance(net, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(
        net, "_orig_mod"
    ):
        net = net._orig_mod if hasattr(net, "_orig_mod") else net.module
    kind = type(net).__name__
    if kind == "InferenceSession":
        import onnx

        net = (
            onnx.load(net._model_path)
            if net._model_path
            else onnx.load_from_string(net._model_bytes)
        )
    elif not (isinstance(net, nn.Module | torch.export.ExportedProgram) or kind == "ModelProto"):
        raise DiffNBError(f"{spec} gives a {kind}, not a PyTorch or ONNX model")
    name = getattr(net, "original_name", kind) if isinstance(net, nn.Module) else "graph"
    return Model(net, name, transform=own_transform(net))
