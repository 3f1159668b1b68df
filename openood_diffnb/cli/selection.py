"""From `--postprocessor`, `--config` and `--set` to configured postprocessors."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..benchmark.datasets import describes_data
from ..benchmark.evaluation import OwnPostprocessor, Postprocessor
from ..core.config import read_config, section
from ..core.errors import DiffNBError, suggestion
from ..detectors.registry import Setup, is_postprocessor, postprocessor_names


def _default_setup(name: str) -> Setup:
    if is_postprocessor(name):
        return Setup.named(name)
    from ..host.guest import host_setup

    try:
        return host_setup(name)
    except DiffNBError as error:
        near = suggestion(name, postprocessor_names())
        raise DiffNBError(f"the postprocessor `{name}` is not ours {near}. {error}") from error


def choose_setups(
    names: Sequence[str], configs: Sequence[Path], assignments: Mapping[str, str]
) -> list[Setup]:
    """A config applies to the postprocessor that it names.

    `KEY=VALUE` applies to each postprocessor that has that option, and `NAME.KEY=VALUE` to one.
    """
    sections = []
    for path in configs:
        config = read_config(path)
        if "postprocessor" in config:
            sections.append((path, section(config, "postprocessor", path)))
        elif not describes_data(config):
            raise DiffNBError(f"{path} has no `postprocessor:` or `dataset:` section")
    names = names or [str(given["name"]) for _, given in sections if "name" in given]
    if not names:
        raise DiffNBError("name a postprocessor with --postprocessor or --config")
    setups = {name: _default_setup(name) for name in names}
    if len({setup.name for setup in setups.values()}) < len(setups):
        raise DiffNBError(f"two of {', '.join(setups)} have the same name, and so the same folder")
    for path, given in sections:
        wanted = given.get("name", names[0] if len(setups) == 1 else None)
        targets = [key for key, s in setups.items() if wanted in (key, s.name, s.method)]
        if not targets:
            raise DiffNBError(f"{path} is for the postprocessor {wanted}, which is not being run")
        setups |= {key: setups[key].configured({"name": wanted, **given}, path) for key in targets}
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
            raise DiffNBError(f"--set: unknown option `{option}` {near}")
        setups |= {name: setups[name].assigned({option: value}) for name in targets}
    return list(setups.values())


def as_postprocessor(setup: Setup) -> Postprocessor:
    if setup.detector_type is not None:
        return OwnPostprocessor(setup)
    from ..host.guest import HostPostprocessor

    return HostPostprocessor(setup)
