"""Loading the networks that a `--classifier` argument names."""

import re
from pathlib import Path

from torch import nn

from ..core.checkpoints import read_checkpoint
from ..core.code import import_object, split_reference
from ..core.errors import DiffNBError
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
    if path.is_file() or not (reference := split_reference(spec)):
        return {"": load_resnet(path)}
    if not isinstance(net := import_object(*reference)(), nn.Module):
        raise DiffNBError(f"{spec} returned {type(net).__name__}, not a torch.nn.Module")
    return {"": net}


def load_network(spec: str) -> nn.Module:
    first, *others = load_networks(spec).values()
    if others:
        raise DiffNBError(f"{spec} holds several classifiers; name one, such as {spec}/s0")
    return first


def load_resnet(path: Path) -> ResNet18:
    if not path.is_file():
        raise DiffNBError(f"the classifier checkpoint {path} does not exist")
    state = read_checkpoint(path, anchor="fc.weight")
    try:
        net = ResNet18(classes=len(state["fc.weight"]), width=len(state["conv1.weight"]))
        net.load_state_dict(state)
    except (KeyError, RuntimeError) as error:
        raise DiffNBError(
            f"{path} is not a ResNet18_32x32 checkpoint ({str(error)[:300]}). Give any other "
            "network as file.py:function."
        ) from error
    return net.eval()
