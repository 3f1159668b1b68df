from functools import partial
from typing import Any

import click
import numpy as np

from openood_diffnb.benchmark.metrics import auroc, bootstrap_auroc, interval
from openood_diffnb.detectors.base import Detector
from openood_diffnb.detectors.diffknn.with_unet import UNetDiffKNN
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.report.plots import panels

from ..lab import Lab, experiment
from .controls import PixelMaps, PixelTraining, with_activations

PARTS: dict[str, dict[str, Any]] = {
    "no agreement term": {"agreement_weight": 0},
    "no distance term": {"distance_weight": 0},
    "no content Gaussian": {"content_weight": 0},
    "no texture Gaussian": {"texture_weight": 0},
    "no logit peak": {"logit_peak": 1000},
    "one look": {"looks": 1},
    "rotation views only": {"views": "rotation"},
    "no altered views": {"views": ""},
}


@experiment(limit=1000)
@click.option(
    "--control-seconds",
    type=click.FloatRange(0, min_open=True),
    required=True,
    help="The pixel network's training time: give the `fit_seconds` of diffknn.",
)
def main(lab: Lab, control_seconds: float) -> None:
    """`diffknn` with a denoiser, without each of its parts, and two controls without that."""
    with_denoiser = partial(lab.detector, "diffknn", opinion="denoiser")
    benchmark, full = lab.benchmark, with_denoiser()
    sets, groups = benchmark.test_sets, benchmark.groups

    def measure(detector: Detector[Any]) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        outside = lab.confs(detector, sets)
        inside = outside.pop(benchmark.name)
        means = {g: float(np.mean([auroc(inside, outside[n]) for n in groups[g]])) for g in groups}
        means["validation"] = lab.auroc(detector, lab.validation_sets)
        return means, bootstrap_auroc(inside, outside, groups)

    assert isinstance(full, UNetDiffKNN)
    results = {"diffknn": measure(full)}
    results |= {name: measure(with_denoiser(**part)) for name, part in PARTS.items()}
    training = PixelTraining(list(full.options.views), control_seconds, cache=lab.cache)
    own = lab.detector("diffknn", opinion="maps", denoiser="auto")
    results["control: classifier's activations"] = measure(own)
    pixels = PixelMaps(training(full.reference_images(benchmark.train)))
    control = fit(with_activations(full, pixels), benchmark.train, lab.cache)
    results["control: network on pixels"] = measure(control)
    results["knn"] = measure(lab.detector("knn"))

    base_means, base_draws = results["diffknn"]
    figure, axes = panels(1, len(groups), 5, 3.8)
    rows: list[list[object]] = [
        ["", "validation", *(x for g in groups for x in (g, "change (95% interval)"))]
    ]
    for name, (means, draws) in results.items():
        rows.append([name, means["validation"]])
        for panel, group in zip(axes.flat, groups, strict=True):
            change, (low, high) = (
                means[group] - base_means[group],
                interval(draws[group] - base_draws[group]),
            )
            rows[-1] += [means[group], f"{change:+.2f} ({low:+.2f} to {high:+.2f})"]
            panel.plot([low, high], [name, name], "C0", [change], [name], "C0o")
            panel.set(xlabel=f"change in {group} AUROC", ylim=(len(results) - 0.5, -0.5))
    lab.report(rows, figure, sets)
