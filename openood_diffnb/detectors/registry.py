"""Postprocessors by name. Each YAML file in `configs/postprocessors` is one.

Its `postprocessor.name` is the module here that holds the `DETECTOR`. A file whose own name
differs from that is a preset, which overrides the method's file.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from ..config import CONFIGS, Options, read_config, section
from ..errors import DiffNBError
from .base import Detector, InDistribution
from .classifier import Classifier

FOLDER = CONFIGS / "postprocessors"
MAX_SEARCH_POINTS = 1000


def postprocessor_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yml"))


def detector_type(method: str) -> type[Detector[Any]]:
    return import_module(f"{__package__}.{method}").DETECTOR


class PostprocessorSection(Options):
    """The `postprocessor:` section of an OpenOOD config."""

    name: str
    APS_mode: bool | None = None
    postprocessor_args: dict[str, Any] | None = None
    postprocessor_sweep: dict[str, list[Any]] | None = None


@dataclass(frozen=True)
class Setup:
    """A postprocessor's options, and the values that a validation search tries."""

    name: str
    method: str
    args: dict[str, Any] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    search: bool = False
    files: dict[str, Path] = field(default_factory=dict)  # where each option was last set

    @classmethod
    def named(cls, name: str) -> "Setup":
        if name not in (names := postprocessor_names()):
            raise DiffNBError(f"unknown postprocessor `{name}` (choose from {', '.join(names)})")
        path = FOLDER / f"{name}.yml"
        given = section(read_config(path), "postprocessor", path)
        base = cls(name, name) if given["name"] == name else cls.named(given["name"])
        return replace(base, name=name).configured(given, path)

    def configured(self, given: Mapping[str, Any], origin: object) -> "Setup":
        """Apply a config's `postprocessor:` section.

        Its sweep replaces the default one. Without one, the options that it sets are not searched.
        """
        parsed = PostprocessorSection.parse(given, origin)
        args = parsed.postprocessor_args or {}
        sweep = {key: values for key, values in self.sweep.items() if key not in args}
        if parsed.postprocessor_sweep is not None:
            sweep = {k.removesuffix("_list"): v for k, v in parsed.postprocessor_sweep.items()}
        if empty := [key for key, values in sweep.items() if not values]:
            raise DiffNBError(f"{origin}: the sweep of `{empty[0]}` is empty")
        search = self.search if parsed.APS_mode is None else parsed.APS_mode
        if math.prod(map(len, sweep.values())) > MAX_SEARCH_POINTS:
            raise DiffNBError(
                f"{origin}: the sweep is past the limit of {MAX_SEARCH_POINTS} points"
            )
        keys = [*args, *(sweep if parsed.postprocessor_sweep else ())]
        files = {key: path for key, path in self.files.items() if key not in keys}
        files |= dict.fromkeys(keys, origin) if isinstance(origin, Path) else {}
        return replace(self, args=self.args | args, sweep=sweep, search=search, files=files)

    def assigned(self, values: Mapping[str, Any]) -> "Setup":
        """Apply `--set`: fix these options and keep them out of the search."""
        args = dict(values)
        given = {"name": self.method, "APS_mode": args.pop("APS_mode", None)}
        return self.configured({**given, "postprocessor_args": args}, "--set")

    def is_default(self, option: str) -> bool:
        """Whether the option exists, and neither a user's config nor `--set` has set it."""
        return option in self.files and self.files[option].parent == FOLDER

    def points(self) -> Iterator[dict[str, Any]]:
        """The search grid in OpenOOD's order, the first key varying fastest."""
        keys = list(self.sweep)[::-1]
        for values in product(*(self.sweep[key] for key in keys)):
            yield dict(zip(keys, values, strict=True))

    @property
    def searches(self) -> bool:
        return self.search and bool(self.sweep)

    def options(self) -> Options:
        """The validated options. Every value that the search will try is validated too."""
        options_type = detector_type(self.method).options_type
        for point in self.points() if self.searches else ():
            options_type.parse(self.args | point, self.name, self.files)
        return options_type.parse(self.args, self.name, self.files)

    def build(self, classifier: Classifier, data: InDistribution) -> Detector[Any]:
        return detector_type(self.method)(classifier, self.options(), data)
