import click
import numpy as np

from openood_diffnb.benchmark.metrics import auroc, bootstrap_auroc, interval
from openood_diffnb.report.plots import panels

from ..comparison import setup_of
from ..lab import Lab, experiment

PARTS = {
    "no agreement term": "agreement_weight=0",
    "no distance term": "distance_weight=0",
    "no content Gaussian": "content_weight=0",
    "no texture Gaussian": "texture_weight=0",
    "no logit peak": "logit_peak=1000",
}


@experiment()
@click.option(
    "--control",
    "controls",
    multiple=True,
    metavar="'NAME KEY=VALUE ...'",
    help="Another postprocessor to set beside it. Repeatable.",
)
def main(lab: Lab, controls: tuple[str, ...]) -> None:
    """`diffknn`, and its paired change without each of its parts."""
    sets, groups = lab.benchmark.test_sets, lab.benchmark.groups

    def measure(row: str) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        detector = lab.fitted(setup_of(lab, row))
        outside = lab.confs(detector, sets)
        inside = outside.pop(lab.benchmark.name)
        means = {g: float(np.mean([auroc(inside, outside[n]) for n in groups[g]])) for g in groups}
        means["validation"] = lab.auroc(detector, lab.validation_sets)
        return means, bootstrap_auroc(inside, outside, groups)

    results = {"diffknn": measure("diffknn")}
    results |= {name: measure(f"diffknn {change}") for name, change in PARTS.items()}
    results |= {row: measure(row) for row in controls}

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
