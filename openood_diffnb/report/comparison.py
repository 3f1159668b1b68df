"""Results as the rows and columns of a table, before any markup."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from ..benchmark.results import Result

LOWER_IS_BETTER = {"FPR@95"}


def by_benchmark[ResultT: Result](results: Sequence[ResultT]) -> dict[str, list[ResultT]]:
    captions = dict.fromkeys(result.benchmark for result in results)
    return {caption: [x for x in results if x.benchmark == caption] for caption in captions}


def mean_of(cell: str) -> float:
    return float(cell.partition(" ")[0])


@dataclass(frozen=True)
class Column:
    board: str
    row: str  # of OpenOOD's table: a set or a group, or empty for the accuracy
    metric: str
    cells: dict[str, str]  # by the result's name

    def is_best(self, name: str) -> bool:
        means = {key: mean_of(cell) for key, cell in self.cells.items() if cell}
        if not self.row or len(means) < 2:
            return False
        return means.get(name) == (min if self.metric in LOWER_IS_BETTER else max)(means.values())


@dataclass(frozen=True)
class Comparison:
    captions: list[str]
    columns: list[Column]
    results: dict[str, list[Result]]  # one row for each name

    @classmethod
    def of(cls, results: Sequence[Result], metrics: Sequence[str], per_set: bool) -> Comparison:
        """Each benchmark among the results gets columns of its own."""
        benchmarks, columns, captions = by_benchmark(results), [], []
        boards = Counter(alike[0].board for alike in benchmarks.values())
        for number, (caption, alike) in enumerate(benchmarks.items(), 1):
            mark = f"({number}) " * (boards[alike[0].board] > 1)
            tables, groups = {x.name: x.summary() for x in alike}, alike[0].groups
            rows = [row for group, sets in groups.items() for row in [*sets * per_set, group]]
            for metric, row in [*product(metrics, rows), ("ACC", "")]:
                cells = {
                    name: table[metric].get(row or rows[0], "") for name, table in tables.items()
                }
                if any(cells.values()):
                    columns.append(Column(mark + alike[0].board, row, metric, cells))
            captions.append(mark + caption)
        names = dict.fromkeys(result.name for result in results)
        return cls(captions, columns, {n: [x for x in results if x.name == n] for n in names})

    def outlier_data(self, name: str) -> str:
        answers = {True: "yes", False: "no", None: "not stated"}
        return self._across(name, [answers[x.outlier_data] for x in self.results[name]])

    def extra_model(self, name: str) -> str:
        return self._across(name, [x.extra_model or "none" for x in self.results[name]])

    def _across(self, name: str, answers: list[str]) -> str:
        pairs = zip(self.results[name], answers, strict=True)
        return (
            answers[0] if len(set(answers)) == 1 else "; ".join(f"{x.board}: {a}" for x, a in pairs)
        )

    def rows(self) -> list[list[str]]:
        """A header, then each result's figures and what it declares."""
        several = len(self.captions) > 1
        titles = (
            " ".join(filter(None, [c.board * several, c.row, c.metric])) for c in self.columns
        )
        rows = [["Postprocessor", *titles, "Outlier data", "Extra model"]]
        for name in self.results:
            cells = [column.cells.get(name, "") for column in self.columns]
            rows.append([name, *cells, self.outlier_data(name), self.extra_model(name)])
        return rows


def comparisons(
    results: Sequence[Result], metrics: Sequence[str], per_set: bool, side_by_side: bool
) -> list[Comparison]:
    tables = [list(results)] if side_by_side else by_benchmark(results).values()
    return [Comparison.of(alike, metrics, per_set) for alike in tables]
