"""The CSV files that OpenOOD's `main.py` and `eval_ood.py` write."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..core.config import read_text
from ..core.errors import DiffNBError
from .boards import boards, canonical
from .metrics import COLUMNS
from .results import Result
from .sections import GROUPS
from .tables import summary_table

MAX_BYTES = 1 << 20
SCHEMES = ("ood", "fsood")
_CELL = re.compile(r"(\d+(?:\.\d+)?)(?:\s*±\s*(\d+(?:\.\d+)?))?")


def is_host_table(path: Path) -> bool:
    with path.open("rb") as file:
        return b"FPR@95" in file.readline(200)


def _read_cells(path: Path) -> pd.DataFrame:
    """`main.py` appends each rerun's rows, and the last run counts."""
    lines = enumerate(csv.reader(read_text(path, MAX_BYTES).splitlines()), 1)
    rows = [
        (number, [cell.strip() for cell in row]) for number, row in lines if "".join(row).strip()
    ]
    if not rows or not set(COLUMNS) <= set(header := rows[0][1]):
        raise DiffNBError(
            f"{path} does not start with OpenOOD's comma-separated {','.join(COLUMNS)}"
        )
    table: dict[str, list[str]] = {}
    for number, row in (each for each in rows if each[1] != header):
        cells = dict(zip(header, row, strict=False))
        found = [match for name in COLUMNS if (match := _CELL.fullmatch(cells.get(name, "")))]
        if len(row) != len(header) or len(found) < len(COLUMNS):
            raise DiffNBError(f"{path}, line {number}: expected a set's name and its five figures")
        table = {} if row[0] in table else table
        table[row[0]] = [" ± ".join(f"{float(x):.2f}" for x in m.groups() if x) for m in found]
    if not table or list(table)[-1] not in GROUPS:
        raise DiffNBError(f"{path} is unfinished: its last row is not a mean, such as `farood`")
    return pd.DataFrame.from_dict(table, "index", columns=COLUMNS).rename_axis("dataset")


def experiment_of(path: Path) -> Path:
    """What the seeds of one `main.py` experiment share: `<experiment>/s0/ood/ood.csv`."""
    folder = path.resolve().parent
    if path.name != "ood.csv":
        return path.resolve()
    if folder.name in SCHEMES and re.fullmatch(r"s\d+", folder.parent.name):
        return folder.parents[1] / folder.name
    return folder


class HostTable(Result):
    """One file, or one for each seed. They say little, so their paths are read too."""

    outlier_data, extra_model = None, "not stated in OpenOOD's CSV"

    def __init__(self, paths: Sequence[Path]) -> None:
        first, *others = tables = [_read_cells(path) for path in paths]
        if not all(table.index.equals(first.index) for table in others):
            raise DiffNBError(f"the seeds beside {paths[0]} have other sets than it has")
        self._cells = summary_table([table.astype(float) for table in tables]) if others else first
        self.groups, names = {}, list[str]()
        for row in first.index:
            self.groups, names = (
                (self.groups | {row: names}, []) if row in GROUPS else (self.groups, [*names, row])
            )
        self.folder = place = experiment_of(paths[0])
        self.name = (place.parent if place.name in SCHEMES else place).stem
        if found := re.search(r"_test_ood_(?:ood|osr|fsood)_(\w+?)_[^_]+$", self.name):
            self.name = found[1]
        words = [word for part in place.parts[-4:] for word in re.split(r"[\W_]", part)]
        self.full_spectrum = "fsood" in words
        sets = {canonical(name) for names in self.groups.values() for name in names}
        fitting = [
            name
            for name, board in boards().items()
            if sets == {canonical(each) for each in board.sizes if each != name}
        ]
        named = fitting if len(fitting) == 1 else [name for name in fitting if name in words]
        self.id_name = named[0] if len(named) == 1 else ""
        self._benchmark = ""

    @property
    def board(self) -> str:
        return super().board if self.id_name else f"an unnamed data set ({self.folder.parent})"

    @property
    def benchmark(self) -> str:
        sets = ", ".join(name for names in self.groups.values() for name in names)
        return self._benchmark or f"{self.board}: {sets}"

    def join(self, others: Sequence[Result]) -> None:
        """Take the caption and spelling of the one benchmark among `others` that it fits."""

        def spelling(result: Result) -> dict[str, str]:
            return {canonical(name): name for names in result.groups.values() for name in names}

        alike = {
            other.benchmark: other
            for other in others
            if other.board == self.board and spelling(other).keys() == spelling(self).keys()
        }
        if len(alike) == 1:
            ((self._benchmark, other),) = alike.items()
            names = {own: spelling(other)[key] for key, own in spelling(self).items()}
            self.groups, self._cells = other.groups, self._cells.rename(names)

    def summary(self) -> pd.DataFrame:
        return self._cells.copy()
