"""One self-contained HTML page about some runs."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ..benchmark.metrics import RESAMPLES, interval
from ..benchmark.results import Result
from ..benchmark.runs import Run
from ..core.errors import DiffNBError, suggestion
from . import plots
from .comparison import by_benchmark, comparisons
from .sweeps import sweeps

DEFAULT_BASELINES = ("knn", "msp")
MISSES = 10
MISS_PIXELS = 96


def _png(picture: Figure | Image.Image) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(buffer, format="png", dpi=130)
    else:
        picture.thumbnail((MISS_PIXELS, MISS_PIXELS))
        picture.save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def paired_difference(run: Run, baseline: Run, row: str) -> tuple[float, float, float]:
    """`run`'s AUROC minus `baseline`'s on the same images, and its 95% interval."""
    difference = run.mean["AUROC"][row] - baseline.mean["AUROC"][row]
    return difference, *interval(run.auroc_draws[row] - baseline.auroc_draws[row])


def _misses(run: Run, names: Sequence[str], sign: int) -> list[dict[str, Any]]:
    """The images of these sets with the lowest `sign * conf`."""
    scores = run.seeds[0]
    ranked = sorted(
        (sign * scores[name].conf[row], name, row)
        for name in names
        for row in np.argsort(sign * scores[name].conf)[:MISSES]
    )
    sets = {name: run.images(name) for name in names}
    misses = []
    for _, name, row in ranked[:MISSES]:
        try:
            source = _png(Image.fromarray(sets[name].read([row])[0].permute(1, 2, 0).numpy()))
        except DiffNBError:  # the data has moved since the run
            source = None
        facts = {"pred": scores[name].pred[row], "conf": scores[name].conf[row]}
        misses.append({"source": source, "set": name, "name": sets[name].names[row], **facts})
    return misses


def _details(run: Run) -> dict[str, Any]:
    table = run.summary()
    bounds = ["{:.2f} to {:.2f}".format(*interval(run.auroc_draws[row])) for row in table.index]
    table.insert(2, "AUROC, 95% interval", bounds)
    table.insert(
        0, "Images", [f"{run.sizes[row]:,}" if row in run.sizes else "" for row in table.index]
    )
    return {
        "run": run,
        "table": [["", *table.columns], *table.reset_index().to_numpy().tolist()],
        "histogram": _png(plots.histogram_figure(run)),
        "misses": {
            "OOD images that looked most in-distribution": _misses(run, run.ood_names, -1),
            "In-distribution images that looked most OOD": _misses(run, run.id_names, 1),
        },
    }


def _baseline(runs: Sequence[Run], wanted: str | None) -> Run | None:
    if wanted:
        return next((run for run in runs if run.name == wanted), None)
    plain_first = sorted(runs, key=lambda run: run.name != run.method)
    return next((x for name in DEFAULT_BASELINES for x in plain_first if x.method == name), runs[0])


def _differences(runs: Sequence[Run], baseline: Run) -> list[list[str]]:
    groups = list(baseline.groups)
    others = [run for run in runs if run is not baseline and run.same_images(baseline)]
    rows = [
        [
            run.name,
            *(
                "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired_difference(run, baseline, g))
                for g in groups
            ),
        ]
        for run in sorted(others, key=lambda run: -run.mean["AUROC"][groups[0]])
    ]
    return [["", *groups], *rows] if rows else []


def _section(results: Sequence[Result], wanted: str | None) -> dict[str, Any]:
    """OpenOOD's CSV files hold no scores, so they appear in the tables alone."""
    runs = [result for result in results if isinstance(result, Run)]
    baseline, cost = _baseline(runs, wanted) if runs else None, plots.cost_figure(runs)
    return {
        "baseline": baseline,
        "differences": _differences(runs, baseline) if baseline else [],
        "roc": _png(plots.roc_figure(runs)) if runs else None,
        "cost": _png(cost) if cost else None,
        "sweeps": [(sweep, _png(sweep.figure())) for sweep in sweeps(runs)],
        "details": [_details(run) for run in runs],
    }


def render_page(
    results: Sequence[Result],
    baseline: str | None = None,
    metrics: Sequence[str] = ("AUROC", "FPR@95"),
    per_set: bool = False,
    side_by_side: bool = False,
) -> str:
    names = [result.name for result in results if isinstance(result, Run)]
    if baseline and baseline not in names:
        raise DiffNBError(f"the baseline `{baseline}` is not a run {suggestion(baseline, names)}")
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html.jinja").render(
        data_sets=", ".join(dict.fromkeys(result.board for result in results)),
        resamples=RESAMPLES,
        tables=comparisons(results, metrics, per_set, side_by_side),
        benchmarks={key: _section(alike, baseline) for key, alike in by_benchmark(results).items()},
    )
