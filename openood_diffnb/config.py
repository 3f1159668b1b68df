"""Reading OpenOOD-style YAML, and validating the options in it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from .errors import DiffNBError

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds the configs inside the package; a checkout holds them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
MAX_CONFIG_BYTES = 1 << 20


def read_text(path: Path, max_bytes: int) -> str:
    """Read a UTF-8 file that a user wrote, with or without a byte-order mark."""
    try:
        if path.stat().st_size > max_bytes:
            raise DiffNBError(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DiffNBError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise DiffNBError(f"cannot read {path}: {error.strerror}") from error


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop a setting silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def read_config(path: Path) -> dict[str, Any]:
    """Read one YAML file. A tab, which YAML forbids, counts as one level of indentation."""
    text = read_text(path, MAX_CONFIG_BYTES).replace(":\N{NO-BREAK SPACE}", ": ")
    level = min(map(len, re.findall(r"^ +(?=\w)", text, re.MULTILINE)), default=2)
    try:
        config = yaml.load(text.expandtabs(level), _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DiffNBError(f"{path}, line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise DiffNBError(f"{path}: {error}") from error
    if not isinstance(config, dict):
        raise DiffNBError(f"{path} holds no `key: value` settings")
    return config


def locate(origin: object, key: str) -> str:
    """`origin`, and if that is a config, the line on which `key` is set."""
    if isinstance(origin, Path) and key:
        for number, line in enumerate(read_text(origin, MAX_CONFIG_BYTES).split("\n"), 1):
            if re.match(rf"[^#]*\b{re.escape(key)}(_list)?\W*:", line):
                return f"{origin}, line {number}"
    return str(origin)


def section(config: Mapping[str, Any], key: str, origin: object) -> dict[str, Any]:
    """The mapping under `key`, or an empty one."""
    value = config.get(key) or {}
    if not isinstance(value, Mapping):
        raise DiffNBError(f"{origin}: `{key}` must hold `key: value` settings, not {value!r}")
    return dict(value)


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """Merge leaf by leaf, the later value winning, as OpenOOD does."""
    merged = dict(base)
    for key, value in update.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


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


_Item = TypeVar("_Item")
Listed = Annotated[list[_Item], BeforeValidator(_as_list)]


class Options(BaseModel):
    """Typed, bounded, immutable settings. Their defaults live in `configs/`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(
        cls, values: Mapping[str, Any], origin: object, files: Mapping[str, Path] | None = None
    ) -> Self:
        """An error names the line of the key's file in `files`, or else `origin`."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                key = str(problem["loc"][0]) if problem["loc"] else ""
                place = locate((files or {}).get(key, origin), key)
                problems.append(f"{place}: {cls._describe(problem)}")
            raise DiffNBError("; ".join(problems)) from error

    @classmethod
    def _describe(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            return f"unknown option `{key}` (options: {', '.join(cls.model_fields) or 'none'})"
        if problem["type"] == "missing":
            return f"`{key}` is missing"
        message = problem["msg"].removeprefix("Value error, ")
        return f"{key}={problem['input']!r}: {message}" if key else message

    def replace(self, **changes: Any) -> Self:
        return self.parse({**self.model_dump(), **changes}, "options")
