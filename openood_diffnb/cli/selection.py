"""From `--postprocessor`, `--config` and `--set` to configured postprocessors."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..benchmark.datasets import describes_data
from ..benchmark.evaluation import OwnPostprocessor, Postprocessor
from ..config import read_config, section
from ..detectors.registry import Setup, postprocessor_names
from ..errors import DiffNBError


def _default_setup(name: str) -> Setup:
    if name in postprocessor_names():
        return Setup.named(name)
    from ..host.guest import host_setup

    try:
        return host_setup(name)
    except DiffNBError as error:
        ours = ", ".join(postprocessor_names())
        raise DiffNBError(f"the postprocessor `{name}` is not one of {ours}. {error}") from error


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
    for path, given in sections:
        wanted = given.get("name", names[0] if len(setups) == 1 else None)
        targets = [s for s in setups.values() if wanted in (s.name, s.method)]
        if not targets:
            raise DiffNBError(f"{path} is for the postprocessor {wanted}, which is not being run")
        setups |= {s.name: s.configured({"name": wanted, **given}, path) for s in targets}
    for key, value in assignments.items():
        owner, _, option = key.rpartition(".")
        targets = [
            s for s in setups.values() if owner in ("", s.name) and option in (*s.args, "APS_mode")
        ]
        if not targets:
            known = "; ".join(
                f"{s.name} has {', '.join(s.args) or 'none'}" for s in setups.values()
            )
            raise DiffNBError(f"--set: unknown option `{key}` ({known})")
        setups |= {s.name: s.assigned({option: value}) for s in targets}
    return list(setups.values())


def as_postprocessor(setup: Setup) -> Postprocessor:
    if setup.name in postprocessor_names():
        return OwnPostprocessor(setup)
    from ..host.guest import HostPostprocessor

    return HostPostprocessor(setup)
