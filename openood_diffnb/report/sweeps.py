"""How AUROC follows an option: in a validation search, or over the variants of a method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..benchmark.runs import Run
from .plots import line_style, panels, plain, side_legend

MAX_CURVES = 12


@dataclass(frozen=True)
class Sweep:
    title: str
    points: list[dict[str, Any]]
    scores: dict[str, list[float]]  # AUROC at each point, by what it was measured on

    def rows(self) -> list[list[str]]:
        columns = zip(self.points, *self.scores.values(), strict=True)
        body = ([*map(str, point.values()), *(f"{x:.2f}" for x in row)] for point, *row in columns)
        return [[*self.points[0], *(f"{name} AUROC" for name in self.scores)], *body]

    def figure(self) -> Figure:
        """The option with the most values runs along the axis, and the others make the curves."""
        points = pd.DataFrame(self.points, dtype=object).map(plain)
        along = points.nunique().idxmax()
        others = [key for key in points if key != along and points[key].nunique() > 1]
        curves = {
            ", ".join(
                [name, *(f"{k}={v}" for k, v in zip(others, values, strict=False))]
            ): pd.Series(scores)[part.index]
            for name, scores in self.scores.items()
            for values, part in (points.groupby(others, sort=False) if others else [((), points)])
        }
        figure, axes = panels(1, 1, 7, 3.2)
        best = sorted(curves, key=lambda label: -curves[label].max())[:MAX_CURVES]
        for number, label in enumerate(label for label in curves if label in best):
            x = points[along][curves[label].index]
            axes[0, 0].plot(x, curves[label], marker="o", label=plain(label), **line_style(number))
        axes[0, 0].set(xlabel=plain(along), ylabel="AUROC")
        side_legend(figure, axes[0, 0])
        return figure


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (float("inf"), str(value))


def sweeps(runs: Sequence[Run]) -> Iterator[Sweep]:
    for method in dict.fromkeys(run.method for run in runs):
        variants = [run for run in runs if run.method == method]
        options = [run.facts["options"] for run in variants]
        if keys := [
            key for key in options[0] if any(x.get(key) != options[0][key] for x in options)
        ]:
            variants.sort(key=lambda run: [_order(run.facts["options"].get(key)) for key in keys])
            points = [{key: run.facts["options"].get(key) for key in keys} for run in variants]
            scores = {g: [run.mean["AUROC"][g] for run in variants] for g in variants[0].groups}
            yield Sweep(f"The variants of {method}", points, scores)
    for run in runs:
        search = run.facts["search"]
        seeds = search if isinstance(search, dict) else {"validation": search}
        if len(first := next(iter(seeds.values()))) > 1:
            scores = {seed: [row["auroc"] for row in tried] for seed, tried in seeds.items()}
            yield Sweep(
                f"The validation search of {run.name}", [row["point"] for row in first], scores
            )
