"""Typed settings, and the errors that name a wrong one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from .config import locate
from .errors import DiffNBError, suggestion


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Split `KEY=VALUE` arguments. Values stay text until an option's type converts them."""
    parsed = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise DiffNBError(f"--set takes KEY=VALUE, not {assignment!r}")
        parsed[key.strip()] = value.strip()
    return parsed


def _as_list(value: Any) -> Any:
    """`--set widths=32,64` and `--set widths=[32, 64]` both arrive as text."""
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]").split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


type Listed[Item] = Annotated[list[Item], BeforeValidator(_as_list)]


class Options(BaseModel):
    """Typed, bounded, immutable settings. The defaults of our own live in `configs/`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Any, origin: object, files: Mapping[str, Path] | None = None) -> Self:
        """An error names the line of the key's file in `files`, or else `origin`."""
        try:
            return cls.model_validate(dict(values) if isinstance(values, Mapping) else values)
        except ValidationError as error:
            problems: dict[str, str] = {}  # one per key, though each side of a union has its own
            # A misspelt key is also a missing one, and the misspelling says more.
            for problem in sorted(error.errors(), key=lambda p: p["type"] != "extra_forbidden"):
                key = str(problem["loc"][0]) if problem["loc"] else ""
                place = locate((files or {}).get(key, origin), key)
                problems.setdefault(key, f"{place}: {cls._describe(key, problem)}")
            raise DiffNBError("; ".join(problems.values())) from error

    @classmethod
    def _describe(cls, key: str, problem: Mapping[str, Any]) -> str:
        path = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return f"unknown option `{path}` {suggestion(problem['loc'][-1], cls._keys(problem))}"
        if problem["type"] == "missing":
            return f"`{path}` is missing"
        message = problem["msg"].removeprefix("Value error, ")
        return f"{key}={problem['input']!r}: {message}" if key else message

    @classmethod
    def _keys(cls, problem: Mapping[str, Any]) -> Iterable[str]:
        """The options of the section in which the problem lies."""
        section: Any = cls
        for key in problem["loc"][:-1]:
            kind = section.model_fields[key].annotation
            section = next(k for k in (kind, *get_args(kind)) if hasattr(k, "model_fields"))
        return section.model_fields

    @classmethod
    def part_of(cls, whole: Options) -> Self:
        """This class's options, out of those of a class that extends it."""
        return cls.model_validate(whole.model_dump(include=set(cls.model_fields)))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Say what the options that are `auto` mean."""
        return self.replace(**{k: v for k, v in defaults.items() if getattr(self, k) == "auto"})

    def replace(self, **changes: Any) -> Self:
        return self.parse({**self.model_dump(), **changes}, "options")
