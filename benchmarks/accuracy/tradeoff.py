from typing import Any

import click
import torch

from openood_diffnb.core.options import parse_assignments
from openood_diffnb.detectors.diffnb import DiffNB
from openood_diffnb.detectors.registry import Setup
from openood_diffnb.detectors.stages import reusing

from ..lab import Lab, counting_passes, experiment

SCORE_OPTIONS = ("space", "power", "normalize", "distance", "closest", "lead_power")


def score_of(name: str) -> dict[str, Any]:
    return {key: Setup.named(name).args[key] for key in SCORE_OPTIONS}


def kept_share(lab: Lab, detector: DiffNB) -> float:
    """The percentage of ID validation images' neighbours that keep the predicted class."""
    stored, predict = reusing(detector, lab.cache), lab.classifier.predict

    def kept(pixels: torch.Tensor) -> torch.Tensor:
        pred = predict(pixels)[0]
        neighbors = stored.neighbors(pixels.to(pred.device), pred)
        return predict(neighbors.flatten(0, 1))[0].view(len(pred), -1) == pred[:, None]

    return (
        100 * lab.benchmark.val.map(kept, "Neighbours", detector.chunk_size).float().mean().item()
    )


@experiment(limit=1000)
@click.option(
    "--row",
    "settings",
    multiple=True,
    default=("diffnb_paper", "diffnb"),
    metavar="'NAME KEY=VALUE ...'",
    help="A postprocessor, and changes to it. Repeatable.",
)
def main(lab: Lab, settings: tuple[str, ...]) -> None:
    """Validation AUROC against passes, for `diffnb`'s neighbours under both ways of scoring."""
    sets = lab.validation_sets
    rows: list[list[object]] = [
        ["Neighbours of", "passes", "keep their class, %", "paper's score", "default score"]
    ]
    for setting in settings:
        name, *changes = setting.split()
        options = parse_assignments(changes)
        scorings = [lab.detector(name, **score_of(x) | options) for x in ("diffnb_paper", "diffnb")]
        values = [lab.auroc(detector, sets) for detector in scorings]
        detector = scorings[0]
        assert isinstance(detector, DiffNB)
        with counting_passes(detector.denoiser) as batches:
            detector(lab.benchmark.val.read([0]))
        rows.append([setting, sum(batches), kept_share(lab, detector), *values])
    rows += [[name, 0, "", *[lab.auroc(lab.detector(name), sets)] * 2] for name in ("lead", "msp")]
    lab.report(rows, sets=sets)
