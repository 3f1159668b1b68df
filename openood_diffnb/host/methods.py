"""OpenOOD's own postprocessors: their options, and what `configs/openood.yml` says they need."""

import importlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from ..core.config import CONFIGS, read_config, section
from ..core.errors import DiffNBError, suggestion
from ..core.options import Options
from ..detectors.registry import Setup
from .importing import import_host

PREFIX = "openood."  # selects OpenOOD's version of a postprocessor that we have too


class Needs(Options):
    lists: list[Literal["train", "val", "ood_val"]] = []
    needs: list[Literal["feature", "head", "levels", "stages"]] = []
    network: str | None = None
    packages: list[str] = []
    wrapper: str | None = None
    order: list[str] | None = None
    below_feature: str | None = None
    batches: int = 1
    refused: str | None = None


@cache
def needs_of(method: str) -> Needs:
    path = CONFIGS / "openood.yml"
    return Needs.parse(read_config(path).get(method, {}), path)


def host_postprocessors() -> Mapping[str, Any]:
    return importlib.import_module("openood.evaluation_api.postprocessor").postprocessors


def host_setup(name: str) -> Setup:
    """One of OpenOOD's postprocessors with the options in its checkout."""
    method, folder = name.removeprefix(PREFIX), import_host() / "configs" / "postprocessors"
    if method not in (known := host_postprocessors()):
        raise DiffNBError(f"OpenOOD has no `{method}` either {suggestion(method, known)}")
    if (path := next(folder.glob(f"{method}.y*ml"), None)) is None:
        raise DiffNBError(f"{folder} has no {method}.yml")
    given = section(read_config(path), "postprocessor", path)
    keys = {"name", "APS_mode", "postprocessor_args", "postprocessor_sweep"}
    if needs_of(method).order:  # its sweep does not match its code
        keys -= {"APS_mode", "postprocessor_sweep"}
    setup = Setup(name, method).configured({k: given[k] for k in keys & given.keys()}, path)
    return replace(setup, own_sweep=False)


def hyperparameters(method: str) -> list[str]:
    """The options that the postprocessor's `set_hyperparam` takes, in its order."""
    return needs_of(method).order or list(host_setup(method).sweep)
