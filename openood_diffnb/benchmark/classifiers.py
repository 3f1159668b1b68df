"""Loading the networks that a `--classifier` argument names."""

import importlib
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType

from torch import nn

from ..errors import DiffNBError
from ..hashing import digest
from ..storage import read_checkpoint
from .resnet import ResNet18

CHECKPOINT_NAME = "best.ckpt"


def load_networks(spec: str) -> dict[str, nn.Module]:
    """The networks of `spec` by seed name (`s0`, `s1`, ...). A single network has the name ``.

    `spec` is an OpenOOD checkpoint, a folder of seeds, `file.py:function` or `module:function`.
    """
    path = Path(spec).expanduser()
    if path.is_dir():
        seeds = [child for child in path.iterdir() if re.fullmatch(r"s\d+", child.name)]
        seeds.sort(key=lambda seed: int(seed.name[1:]))
        if not seeds and not (path / CHECKPOINT_NAME).is_file():
            raise DiffNBError(f"{path} holds neither {CHECKPOINT_NAME} nor folders s0, s1, ...")
        folders = {seed.name: seed for seed in seeds} or {"": path}
        return {name: load_resnet(folder / CHECKPOINT_NAME) for name, folder in folders.items()}
    if path.suffix == ".py":
        raise DiffNBError(f"name the function that returns the network: {spec}:function")
    location, _, function = spec.rpartition(":")
    if path.is_file() or not location or not function.isidentifier():
        return {"": load_resnet(path)}
    factory = getattr(_import(location), function, None)
    if not callable(factory):
        raise DiffNBError(f"{location} has no function `{function}`")
    if not isinstance(net := factory(), nn.Module):
        raise DiffNBError(f"{spec} returned {type(net).__name__}, not a torch.nn.Module")
    return {"": net}


def load_network(spec: str) -> nn.Module:
    first, *others = load_networks(spec).values()
    if others:
        raise DiffNBError(f"{spec} holds several classifiers; name one, such as {spec}/s0")
    return first


def _import(location: str) -> ModuleType:
    """Import a file or a module, with its siblings (or the current folder) importable."""
    is_file = location.endswith(".py")
    path = Path(location).expanduser().resolve()
    sys.path.append(str(path.parent if is_file else Path.cwd()))
    if not is_file:
        try:
            return importlib.import_module(location)
        except ModuleNotFoundError as error:
            raise DiffNBError(f"cannot import the classifier's module: {error}") from error
    spec = importlib.util.spec_from_file_location(f"classifier_{digest(str(path))[:8]}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise DiffNBError(f"the classifier's file {location} does not exist")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_resnet(path: Path) -> ResNet18:
    if not path.is_file():
        raise DiffNBError(f"the classifier checkpoint {path} does not exist")
    state = read_checkpoint(path)
    try:
        net = ResNet18(classes=len(state["fc.weight"]), width=len(state["conv1.weight"]))
        net.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise DiffNBError(
            f"{path} is not a ResNet18_32x32 checkpoint ({str(error)[:300]}). Give any other "
            "network as file.py:function."
        ) from error
    return net.eval()
