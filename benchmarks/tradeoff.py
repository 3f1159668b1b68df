from typing import Any

from openood_diffnb.detectors.with_denoiser import DiffusionDetector
from openood_diffnb.report.plots import panels

from .lab import Lab, experiment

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


@experiment(limit=1000)
def main(lab: Lab) -> None:
    """Validation AUROC against denoiser passes per image, for `diffnb` and `condrecon`."""
    sets = lab.validation_sets
    reference = lab.auroc(lab.detector("diffnb_paper"), sets)
    figure, axes = panels(1, 2, 5, 3.6)
    rows: list[list[object]] = [["#", "Method", "Changes", "Passes", "AUROC", "with unit vectors"]]
    for panel, name, settings in zip(
        axes.flat, ("diffnb_paper", "condrecon"), (DIFFNB, CONDRECON), strict=True
    ):
        for changes in settings:
            variants = (
                [{"normalize": unit} for unit in (False, True)] if settings is DIFFNB else [{}]
            )
            detectors = [lab.detector(name, **changes, **variant) for variant in variants]
            values = [lab.auroc(detector, sets) for detector in detectors]
            counted = detectors[0]
            assert isinstance(counted, DiffusionDetector)
            counted.keep_work, counted.denoiser.passes = False, 0
            counted(lab.benchmark.val.read([0]))
            passes = counted.denoiser.passes
            if "score" not in changes:
                panel.scatter(passes, values[-1], color="C0")
                panel.annotate(
                    len(rows), (passes, values[-1]), (4, 2), textcoords="offset points", fontsize=8
                )
            described = ", ".join(f"{key}={value}" for key, value in changes.items()) or "none"
            rows.append([len(rows), name, described, passes, *values, ""][:6])
        panel.set(
            title=name.removesuffix("_paper"),
            xscale="log",
            xlabel="denoiser passes per image",
            ylabel="validation AUROC",
        )
    axes[0, 0].set_ylim(reference - 0.5, reference + 0.5)
    axes[0, 0].axhline(reference - 0.3, color="grey", ls=":")
    lab.report(rows, figure, sets)
