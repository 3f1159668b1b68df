"""One self-contained HTML page about some runs."""

import base64
import io
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ..benchmark.metrics import RESAMPLES, interval
from ..benchmark.runs import Run
from ..core.errors import DiffNBError
from . import plots
from .exports import by_benchmark, comparison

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


def _differences(runs: Sequence[Run]) -> list[list[str]]:
    groups = list(runs[0].groups)
    ranked = sorted(runs, key=lambda run: -run.mean["AUROC"][next(iter(run.groups))])
    rows = [
        [
            f"{first.name} − {second.name}",
            *(
                "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired_difference(first, second, g))
                for g in groups
            ),
        ]
        for first, second in combinations(ranked, 2)
        if first.same_images(second) and list(first.groups) == list(second.groups) == groups
    ]
    return [["", *groups], *rows] if rows else []


def _section(runs: Sequence[Run]) -> dict[str, Any]:
    cost = plots.cost_figure(runs)
    return {
        "comparison": comparison(runs),
        "differences": _differences(runs),
        "roc": _png(plots.roc_figure(runs)),
        "cost": _png(cost) if cost else None,
        "details": [_details(run) for run in runs],
    }


def render_page(runs: Sequence[Run]) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html.jinja").render(
        data_sets=", ".join(dict.fromkeys(run.id_name for run in runs)),
        resamples=RESAMPLES,
        benchmarks={caption: _section(alike) for caption, alike in by_benchmark(runs).items()},
    )
