"""Postprocessors by name: ours, other packages' entry points, and `file.py:Class`.

Each YAML file in `configs/postprocessors` is one of ours. Its `postprocessor.name` is the module
here that holds the `DETECTOR`. A file whose own name differs from that is a preset, which
overrides the method's file.
"""

import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.metadata import entry_points
from itertools import product
from pathlib import Path
from typing import Any

from ..classifiers.base import Classifier
from ..core.code import import_object, split_reference
from ..core.config import CONFIGS, read_config, section
from ..core.errors import DiffNBError, suggestion
from ..core.execution import PrecisionOption
from ..core.files import Tensors
from ..core.options import Options
from .base import Context, Detector

FOLDER = CONFIGS / "postprocessors"
ENTRY_POINTS = "openood_diffnb.detectors"
MAX_SEARCH_POINTS = 1000


def postprocessor_names() -> list[str]:
    ours = sorted(path.stem for path in FOLDER.glob("*.yml"))
    return ours + sorted(entry_points(group=ENTRY_POINTS).names - set(ours))


def is_postprocessor(name: str) -> bool:
    return split_reference(name) is not None or name in postprocessor_names()


def _is_packaged(origin: object) -> bool:
    return isinstance(origin, Path) and origin.parent == FOLDER


class ExecutionSettings(Options):
    """A config gives these among a method's options, but they go to its `Execution`."""

    precision: PrecisionOption = "fp32"
    compile: bool = False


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
    method: str  # finds the same code again
    detector_type: type[Detector[Any]] | None = None  # None for one of OpenOOD's own
    args: dict[str, Any] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    search: bool = False
    own_sweep: bool = False  # whether the user gave it
    files: dict[str, Path] = field(default_factory=dict)  # where each option was last set
    label: str | None = None  # of one variant among several

    @property
    def title(self) -> str:
        return self.label or self.name

    @classmethod
    def named(cls, name: str) -> Setup:
        if reference := split_reference(name):
            location, short = reference
            place = Path(location).expanduser().resolve() if location.endswith(".py") else location
            return cls._of_class(short, f"{place}:{short}", import_object(location, short))
        if name not in (names := postprocessor_names()):
            raise DiffNBError(f"unknown postprocessor `{name}` {suggestion(name, names)}")
        if not (path := FOLDER / f"{name}.yml").is_file():
            return cls._of_class(name, name, entry_points(group=ENTRY_POINTS)[name].load())
        given = section(read_config(path), "postprocessor", path)
        if given["name"] == name:
            base = cls(name, name, import_module(f"{__package__}.{name}").DETECTOR)
        else:
            base = replace(cls.named(given["name"]), name=name)
        return base.configured(given, path)

    @classmethod
    def _of_class(cls, name: str, method: str, found: Any) -> Setup:
        if not (inspect.isclass(found) and issubclass(found, Detector)) or inspect.isabstract(
            found
        ):
            raise DiffNBError(f"{method} must subclass openood_diffnb.Detector, and define `score`")
        fields = found.options_type.model_fields
        defaults = {
            key: each.get_default(call_default_factory=True)
            for key, each in fields.items()
            if not each.is_required()
        }
        return cls(name, method, found, defaults)

    @property
    def option_names(self) -> list[str]:
        own = self.detector_type.options_type.model_fields if self.detector_type else {}
        return list({**own, **self.args})

    def configured(self, given: Mapping[str, Any], origin: object) -> Setup:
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
        own = self.own_sweep or (
            parsed.postprocessor_sweep is not None and not _is_packaged(origin)
        )
        keys = [*args, *(sweep if parsed.postprocessor_sweep else ())]
        files = {key: path for key, path in self.files.items() if key not in keys}
        files |= dict.fromkeys(keys, origin) if isinstance(origin, Path) else {}
        return replace(
            self, args=self.args | args, sweep=sweep, search=search, files=files, own_sweep=own
        )

    def assigned(self, values: Mapping[str, Any]) -> Setup:
        """Apply `--set`: fix these options and keep them out of the search."""
        args = dict(values)
        given = {"name": self.method, "APS_mode": args.pop("APS_mode", None)}
        return self.configured({**given, "postprocessor_args": args}, "--set")

    def is_default(self, option: str) -> bool:
        """Whether the option exists, and neither a user's config nor `--set` has set it."""
        return option in self.files and _is_packaged(self.files[option])

    def points(self) -> Iterator[dict[str, Any]]:
        """The search grid in OpenOOD's order, the first key varying fastest."""
        keys = list(self.sweep)[::-1]
        for values in product(*(self.sweep[key] for key in keys)):
            yield dict(zip(keys, values, strict=True))

    @property
    def searches(self) -> bool:
        return self.search and bool(self.sweep)

    def at(self, point: Mapping[str, Any]) -> Setup:
        """One point of the search, with nothing left to search."""
        return replace(self, args=self.args | dict(point), search=False)

    def _parse(self) -> tuple[Options, ExecutionSettings]:
        assert self.detector_type is not None
        options_type = self.detector_type.options_type
        apart = ExecutionSettings.model_fields.keys() - options_type.model_fields.keys()
        own, execution = ({k: v for k, v in self.args.items() if (k in apart) == x} for x in (0, 1))
        return (
            options_type.parse(own, self.name, self.files),
            ExecutionSettings.parse(execution, self.name, self.files),
        )

    def options(self) -> Options:
        """The validated options. Every value that the search will try is validated too."""
        for point in self.points() if self.searches else ():
            self.at(point).options()
        return self._parse()[0]

    def build(
        self, classifier: Classifier, context: Context, state: Tensors | None = None
    ) -> Detector[Any]:
        assert self.detector_type is not None
        options, settings = self._parse()
        context = replace(context, execution=replace(context.execution, **settings.model_dump()))
        variant, options = self.detector_type.variant(options, context, classifier)
        return variant(classifier, options, context, state)
