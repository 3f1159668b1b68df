"""Reading OpenOOD-style YAML."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from .errors import DiffNBError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package; a checkout holds them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
MAX_CONFIG_BYTES = 1 << 20
# The sections that we read. OpenOOD's files have many more, so only a near miss is an error.
SECTIONS = ("dataset", "ood_dataset", "postprocessor", "trainer")
_SIMILAR_IN_OPENOOD = ("dataset_name", "trainer_name", "preprocessor")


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
    """PyYAML keeps the last of two equal keys, and reads the names `007` and `no` as values."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, value in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
            listed = value.value if isinstance(value, yaml.SequenceNode) else [value]
            for text in [key, *(listed if name in ("name", "datasets") else ())]:
                if isinstance(text, yaml.ScalarNode) and not text.tag.endswith(("merge", "null")):
                    text.tag = "tag:yaml.org,2002:str"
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
    for key in config.keys() - {*SECTIONS, *_SIMILAR_IN_OPENOOD}:
        if meant := get_close_matches(str(key).lower(), SECTIONS, 1, cutoff=0.8):
            raise DiffNBError(
                f"{locate(path, str(key))}: unknown section `{key}` (did you mean `{meant[0]}`?)"
            )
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
