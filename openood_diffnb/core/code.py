"""Importing the code that a user names, and hashing code."""

import ast
import importlib
import importlib.util
import sys
import uuid
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from .errors import DiffNBError
from .hashing import digest


def split_reference(reference: str) -> tuple[str, str] | None:
    """The two halves of `file.py:name` or `module:name`, or None for any other text."""
    location, _, name = reference.rpartition(":")
    return (location, name) if location and name.isidentifier() else None


def import_object(location: str, name: str) -> Any:
    """A function or class, from a module or from a file as it is now."""
    module = _run_file(Path(location)) if location.endswith(".py") else _import_module(location)
    if not callable(found := getattr(module, name, None)):
        raise DiffNBError(f"{location} has no function or class `{name}`")
    return found


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_module(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise DiffNBError(f"cannot import {name}: {error}") from error


def _run_file(given: Path) -> ModuleType:
    """Python's bytecode cache is bypassed: it misses an edit of equal size in the same second."""
    path = given.expanduser().resolve()
    if not path.is_file():
        raise DiffNBError(f"the file {given} does not exist")
    _make_importable(path.parent)
    module = ModuleType(f"user_code_{digest(str(path))[:8]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    cloudpickle.register_pickle_by_value(module)  # a worker could not import it by this name
    return module


def _sources(place: Path) -> list[Path]:
    return sorted(place.rglob("*.py")) if place.is_dir() else [place]


def file_digest(path: Path) -> str:
    """A hash of a Python file, and of the files and packages beside it that it imports."""
    found, pending = {}, [path]
    while pending:
        if (file := pending.pop()) in found:
            continue
        found[file] = file.read_bytes()
        for node in ast.walk(ast.parse(found[file])):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [getattr(node, "module", None), *(each.name for each in node.names)]:
                    stem = path.parent / str(name).partition(".")[0]
                    if (stem / "__init__.py").is_file() or stem.with_suffix(".py").is_file():
                        pending += _sources(stem if stem.is_dir() else stem.with_suffix(".py"))
    return digest(*found.values())


@cache
def _package_digest(folders: tuple[str, ...]) -> str:
    return digest(*(file.read_bytes() for folder in folders for file in _sources(Path(folder))))


class Versioned:
    """Gives each subclass a hash of the code that it and its bases were defined by.

    That is the whole package for a class in one. It is taken when the class is defined, so it
    describes the code that runs even if the files change later. A class without a file, as in a
    notebook, is new each time.
    """

    code_digest = file_digest = ""  # with its bases, and of its own file or package alone

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        top = sys.modules.get(cls.__module__.partition(".")[0])
        if folders := tuple(getattr(top, "__path__", ())):
            own = _package_digest(folders)
        elif Path(file := getattr(top, "__file__", None) or "").is_file():
            own = file_digest(Path(file))
        else:
            own = uuid.uuid4().hex
        bases = [getattr(base, "code_digest", "") for base in cls.__bases__]
        cls.code_digest, cls.file_digest = digest(cls.__qualname__, own, bases), own
