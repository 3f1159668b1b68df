from typing import Any

import click

from openood_diffnb.detectors.base import Detector
from openood_diffnb.detectors.with_denoiser import DiffusionDetector
from openood_diffnb.report.plots import panels

from .lab import Lab, experiment

TOLERANCE = 0.3  # of AUROC, that a cheaper setting may lose
_FEW = {"steps": 3, "antithetic": True}
# Changes to the paper's settings.
DIFFNB: list[dict[str, Any]] = [
    {},
    *({"steps": steps} for steps in (5, 3, 2, 1)),
    {"steps": 2, "sampler": "pndm"},
    {"steps": 3, "sampler": "ddpm"},
    *({"steps": steps, "antithetic": True} for steps in (3, 2, 1)),
    *({**_FEW, "spacing": spacing} for spacing in ("quadratic", "logsnr")),
    *({**_FEW, "guided_share": share} for share in (0.5, 0.1)),
    {"steps": 2, "antithetic": True, "guided_share": 0.1},
    {**_FEW, "repeats": 2},
]
_POSTER = {"timesteps": "random", "max_timestep": 999}
# Changes to the defaults.
CONDRECON: list[dict[str, Any]] = [
    _POSTER,
    {"max_timestep": 999},
    {},
    *({"trials": trials} for trials in (5, 2)),
    *({"candidates": count} for count in (3, 2)),
    *({"score": score} for score in ("min", "softmax")),
]
SETTINGS = [("diffnb_paper", each) for each in DIFFNB] + [("condrecon", each) for each in CONDRECON]


def count_passes(lab: Lab, detector: Detector[Any]) -> int:
    assert isinstance(detector, DiffusionDetector)
    detector.keep_work, detector.denoiser.passes = False, 0
    detector(lab.benchmark.val.read([0]))
    return detector.denoiser.passes


@experiment(limit=1000)
@click.option(
    "--row",
    "numbers",
    type=click.IntRange(1, len(SETTINGS)),
    multiple=True,
    help="By default, all.",
)
def main(lab: Lab, numbers: tuple[int, ...]) -> None:
    """Validation AUROC against denoiser passes per image, for `diffnb` and `condrecon`."""
    sets = lab.validation_sets
    figure, axes = panels(1, 2, 5, 3.6)
    rows: list[list[object]] = [["#", "Method", "Changes", "Passes", "AUROC", "with unit vectors"]]
    for number in numbers or range(1, len(SETTINGS) + 1):
        name, changes = SETTINGS[number - 1]
        is_diffnb = name == "diffnb_paper"
        variants = [{"normalize": unit} for unit in (False, True)] if is_diffnb else [{}]
        detectors = [lab.detector(name, **changes, **variant) for variant in variants]
        values = [lab.auroc(detector, sets) for detector in detectors]
        passes, panel = count_passes(lab, detectors[0]), axes[0, 0 if is_diffnb else 1]
        if number == 1:
            panel.axhline(values[-1] - TOLERANCE, color="grey", ls=":")
        if "score" not in changes:
            panel.scatter(passes, values[-1], color="C0")
            panel.annotate(
                number, (passes, values[-1]), (4, 2), textcoords="offset points", fontsize=8
            )
        described = ", ".join(f"{key}={value}" for key, value in changes.items()) or "none"
        rows.append([number, name, described, passes, *values, ""][:6])
    for panel, title in zip(axes.flat, ("diffnb", "condrecon"), strict=True):
        panel.set(
            title=title, xscale="log", xlabel="denoiser passes per image", ylabel="validation AUROC"
        )
    lab.report(rows, figure, sets)
