"""Figures about runs. They use no pyplot, so they need no display and share no state."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..benchmark.metrics import roc
from ..benchmark.runs import Run

ROC_GRID = np.linspace(0, 1, 401)
MAX_SHADED = 4  # more bands than this hide the curves


def plain(text: object) -> str:
    """Matplotlib reads what stands between dollar signs as a formula, and hides `_labels`."""
    safe = str(text).encode(errors="backslashreplace").decode().replace("$", r"\$")
    return f" {safe}" if safe.startswith("_") else safe


def panels(rows: int, columns: int, width: float = 4.2, height: float = 3.2) -> tuple[Figure, Any]:
    figure = Figure((width * columns, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def line_style(number: int) -> dict[str, Any]:
    """Ten colours, and then the same again with other dashes."""
    return {"color": f"C{number % 10}", "ls": ("-", "--", ":", "-.")[number // 10 % 4]}


def side_legend(figure: Figure, panel: Axes) -> None:
    handles, labels = panel.get_legend_handles_labels()
    wrapped = [textwrap.fill(label, 28) if "$" not in label else label for label in labels]
    figure.legend(handles, wrapped, loc="outside right upper", frameon=False, fontsize=9)


def show_image(panel: Axes, pixels: Tensor, title: str = "", colour: str = "black") -> None:
    panel.imshow(pixels.permute(1, 2, 0).cpu().numpy(), interpolation="nearest")
    panel.set_title(plain(title), fontsize=9, color=colour)
    panel.set_axis_off()


def draw_roc(
    panel: Axes, pairs: Sequence[tuple[np.ndarray, np.ndarray]], label: str, shaded: bool = True
) -> None:
    """The mean curve over pairs of ID and OOD scores, with ± 1 s.d. between them shaded."""
    curves = np.array([np.interp(ROC_GRID, *roc(*pair)) for pair in pairs])
    mean, spread = curves.mean(0), curves.std(0)
    (line,) = panel.plot(ROC_GRID, mean, label=plain(label), **line_style(len(panel.lines)))
    panel.fill_between(
        ROC_GRID, mean - spread, mean + spread, color=line.get_color(), alpha=0.12 * shaded, lw=0
    )
    panel.set(xlabel="ID images rejected", ylabel="OOD images caught", xlim=(0, 1), ylim=(0, 1.01))


def draw_histograms(panel: Axes, groups: Mapping[str, np.ndarray], xlabel: str) -> None:
    low, high = np.percentile(np.concatenate(list(groups.values())), [0.5, 99.5])
    edges = np.histogram_bin_edges([low, high], 40).tolist()
    for name, values in groups.items():
        panel.hist(values.clip(low, high), edges, density=True, alpha=0.5, label=plain(name))
    panel.set(xlabel=xlabel, yticks=[])
    panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def roc_figure(runs: Sequence[Run]) -> Figure:
    groups = list(dict.fromkeys(group for run in runs for group in run.groups))
    figure, axes = panels(1, len(groups), 5, 3.8)
    for panel, group in zip(axes.flat, groups, strict=True):
        panel.set_title(group)
        for run in (run for run in runs if group in run.groups):
            pairs = [(run.id_conf(s), s[n].conf) for s in run.seeds for n in run.groups[group]]
            draw_roc(panel, pairs, run.name, shaded=len(runs) <= MAX_SHADED)
    figure.set_size_inches(4.2 * len(groups) + 2, max(3.8, 0.25 * len(runs)))
    side_legend(figure, axes[0, 0])
    return figure


def histogram_figure(run: Run) -> Figure:
    figure, axes = panels(1, 1, 5, 2.9)
    scores = run.seeds[0]
    pooled = {g: np.concatenate([scores[n].conf for n in names]) for g, names in run.groups.items()}
    draw_histograms(axes[0, 0], {run.id_name: run.id_conf(scores), **pooled}, "conf")
    return figure


def cost_figure(runs: Sequence[Run]) -> Figure | None:
    timed = [run for run in runs if run.facts["images_per_second"]]
    if not timed:
        return None
    figure, axes = panels(1, 1, 7, max(3.6, 0.25 * len(timed)))
    panel = axes[0, 0]
    for run in timed:
        point = 1000 / run.facts["images_per_second"], run.mean["AUROC"][next(iter(run.groups))]
        number = runs.index(run)  # the colour of its ROC curve
        style = {"color": line_style(number)["color"], "marker": "osD^"[number // 10 % 4]}
        panel.scatter(*point, label=plain(run.name), **style)
    group = next(iter(timed[0].groups))
    panel.set(xscale="log", xlabel="milliseconds per image", ylabel=f"{group} AUROC")
    side_legend(figure, panel)
    return figure
