"""The denoisers that `configs/denoisers.yml` knows by name."""

from functools import cache
from pathlib import Path

from ..core.config import CONFIGS, read_config
from ..core.options import Options

WEIGHTS = Path(__file__).resolve().parents[1] / "weights"


class Entry(Options):
    revision: str | None = None
    stands_for: str | None = None
    conditional: bool = False
    default: bool = False
    seen: list[str] = []
    weights: list[str] = []


@cache
def catalogue() -> dict[str, Entry]:
    path = CONFIGS / "denoisers.yml"
    return {name: Entry.parse(entry, path) for name, entry in read_config(path).items()}


def offered_for(data_name: str | None, conditional: bool, only_defaults: bool = False) -> list[str]:
    """The denoisers of that kind that have seen this data set and no other."""
    return [
        name
        for name, entry in catalogue().items()
        if entry.seen == [data_name]
        and entry.conditional == conditional
        and (entry.default or not only_defaults)
    ]
