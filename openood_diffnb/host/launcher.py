"""`diffnb openood`: run one of OpenOOD's scripts, unedited, with our components registered."""

import os
import runpy
import sys
import tempfile
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import yaml

from ..core.code import split_reference
from ..core.config import CONFIGS, read_config
from ..core.errors import DiffNBError
from ..core.execution import pick_device
from ..core.processes import log
from ..detectors.registry import Setup
from .importing import cuda_meaning, find_host
from .paths import typed
from .registration import register


def run_script(root: Path | None, script: str, arguments: Sequence[str]) -> None:
    """Run in the current folder, or in the checkout if only that one has OpenOOD's `data`."""
    root = find_host(root)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise DiffNBError("OpenOOD's scripts run in one process; use `diffnb eval` or `train` here")
    if not (root / script).is_file():
        raise DiffNBError(f"{root} has no script {script}")
    folder = root if (root / "data").is_dir() and not Path("data").is_dir() else Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        argv = [
            _prepare(argument, root, folder, Path(scratch, f"{number}.yml"))
            for number, argument in enumerate(arguments)
        ]
        aliases = _shorten_postprocessor(argv)
        register(root)
        device = pick_device()
        log.info("Running %s in %s", script, folder)
        with (
            patch.multiple(
                typed, folder=None if folder == Path.cwd() else Path.cwd(), aliases=aliases
            ),
            chdir(folder),
            cuda_meaning(device),
            patch.object(sys, "argv", [script, *argv]),
            patch.object(torch, "load", _portable(torch.load)),
        ):
            runpy.run_path(str(root / script), run_name="__main__")


def _shorten_postprocessor(argv: list[str]) -> dict[str, str]:
    """eval_ood.py names files after `--postprocessor`, so a `file.py:Class` gives its class's name.

    Returns what that name stands for.
    """
    for place, argument in enumerate(argv):
        option, equals, value = argument.rpartition("=")
        if (option or argv[place - 1]) == "--postprocessor" and split_reference(value):
            setup = Setup.named(value)
            argv[place] = option + equals + setup.name
            return {setup.name: setup.method}
    return {}


def _prepare(argument: str, root: Path, folder: Path, scratch: Path) -> str:
    """Keep a relative path meaning what the user meant, and hand OpenOOD clean configs.

    A config is looked for here, then in the checkout, then among ours.
    """
    if argument.startswith("--") and "=" in argument:
        option, _, value = argument.partition("=")
        return f"{option}={_prepare(value, root, folder, scratch)}"
    path = Path(argument)
    if path.suffix.lower() not in (".yml", ".yaml"):
        moves = folder != Path.cwd() and os.sep in argument and path.exists()
        return str(path.resolve()) if moves else argument
    places = (path, root / path, CONFIGS.parent / path)
    found = next((place for place in places if place.is_file()), path)
    scratch.write_text(yaml.safe_dump(read_config(found), sort_keys=False), encoding="ascii")
    return str(scratch)


def _portable(load: Any) -> Any:
    """`torch.load` for checkpoints that were saved on a GPU, or from a parallel wrapper."""

    def portable_load(file: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        state = load(file, map_location if torch.cuda.is_available() else "cpu", *args, **kwargs)
        if isinstance(state, dict) and all(str(key).startswith("module.") for key in state):
            return {key.removeprefix("module."): value for key, value in state.items()}
        return state

    return portable_load
