"""From `--postprocessor`, `--config` and `--set` to configured postprocessors."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..benchmark.datasets import describes_data
from ..benchmark.evaluation import OwnPostprocessor, Postprocessor
from ..core.code import split_reference
from ..core.config import read_config, section
from ..core.errors import DiffNBError, suggestion
from ..core.options import parse_assignments
from ..detectors.registry import Setup, is_postprocessor, postprocessor_names


def _default_setup(name: str) -> Setup:
    if is_postprocessor(name):
        return Setup.named(name)
    from ..host.methods import PREFIX, host_setup, needs_of

    if reason := needs_of(name.removeprefix(PREFIX)).refused:
        raise DiffNBError(f"OpenOOD's `{name}` cannot run here: {reason}")
    try:
        return host_setup(name)
    except DiffNBError as error:
        near = suggestion(name, postprocessor_names())
        raise DiffNBError(f"the postprocessor `{name}` is not ours {near}. {error}") from error


def parse_variant(text: str) -> tuple[str, dict[str, str], str | None]:
    """`NAME KEY=VALUE ... label=TEXT` gives the name, the options, and the row's label."""
    name, *changes = re.split(r"[\s,]+(?=\w+\s*=)", text.strip())
    options = parse_assignments(changes)
    label = options.pop("label", None)
    short = (split_reference(name) or (None, name))[1]
    written = " ".join([short, *(f"{key}={value}" for key, value in options.items())])
    return name, options, label or (written if options else None)


def choose_setups(
    names: Sequence[str], configs: Sequence[Path], assignments: Mapping[str, Any]
) -> list[Setup]:
    """A config applies to the postprocessor that it names, and so to all its variants.

    `KEY=VALUE` applies to each postprocessor that has that option, and `NAME.KEY=VALUE` to one.
    A variant's own options come last.
    """
    sections = []
    for path in configs:
        config = read_config(path)
        if "postprocessor" in config:
            sections.append((path, section(config, "postprocessor", path)))
        elif not describes_data(config):
            raise DiffNBError(f"{path} has no `postprocessor:` or `dataset:` section")
    names = names or [str(given["name"]) for _, given in sections if "name" in given]
    if not (variants := [parse_variant(text) for text in dict.fromkeys(names)]):
        raise DiffNBError("name a postprocessor with --postprocessor or --config")
    setups = {name: _default_setup(name) for name, _, _ in variants}
    for path, given in sections:
        wanted = given.get("name", variants[0][0] if len(setups) == 1 else None)
        targets = [key for key, s in setups.items() if wanted in (key, s.name, s.method)]
        if not targets:
            raise DiffNBError(f"{path} is for the postprocessor {wanted}, which is not being run")
        setups |= {key: setups[key].configured({"name": wanted, **given}, path) for key in targets}
    setups = _assigned(setups, assignments)
    return [
        replace(_assigned({name: setups[name]}, options)[name], label=label)
        for name, options, label in variants
    ]


def _assigned(setups: dict[str, Setup], assignments: Mapping[str, Any]) -> dict[str, Setup]:
    for key, value in assignments.items():
        owner, _, option = key.rpartition(".")
        chosen = {name: s for name, s in setups.items() if owner in ("", name, s.name)}
        if not chosen:
            raise DiffNBError(
                f"--set {key}: `{owner}` is not being run {suggestion(owner, setups)}"
            )
        known = {name: [*setup.option_names, "APS_mode"] for name, setup in chosen.items()}
        if not (targets := [name for name in chosen if option in known[name]]):
            near = suggestion(option, (each for options in known.values() for each in options))
            raise DiffNBError(f"{', '.join(chosen)}: unknown option `{option}` {near}")
        given = os.fspath(value) if isinstance(value, os.PathLike) else value
        setups = setups | {name: setups[name].assigned({option: given}) for name in targets}
    return setups


def as_postprocessor(setup: Setup) -> Postprocessor:
    if setup.detector_type is not None:
        return OwnPostprocessor(setup)
    from ..host.guest import HostPostprocessor

    return HostPostprocessor(setup)
