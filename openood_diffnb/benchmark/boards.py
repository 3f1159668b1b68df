"""OpenOOD's official benchmarks, as the `board` sections in `configs/datasets` describe them."""

import re
from functools import cache

from ..core.config import CONFIGS, read_config
from ..core.options import Options

FILES = {path.stem: path for path in sorted((CONFIGS / "datasets").glob("*.yml"))}


class Board(Options):
    """The `shifted_` fields are what the full-spectrum benchmark adds."""

    sizes: dict[str, int]  # of the official test lists
    shifted_sizes: dict[str, int] = {}
    train_size: int | None = None
    archives: list[str]
    shifted_archives: list[str] = []
    results: str  # its file on the leaderboard branch
    shifted_results: str | None = None
    classifier: str  # the official one: a folder in its archive, or a name
    classifier_archive: str | None = None
    description: str  # of that classifier, on the leaderboard
    overlaps: list[str]  # other sets that hold some of its images


@cache
def boards() -> dict[str, Board]:
    return {name: Board.parse(read_config(path)["board"], path) for name, path in FILES.items()}


def canonical(name: str) -> str:
    """OpenOOD spells a set in several ways: `place365`, `openimageo`, `textures`."""
    plain = re.sub(r"[\W_]", "", name.lower())
    return {"place365": "places365", "textures": "texture"}.get(plain, plain)
