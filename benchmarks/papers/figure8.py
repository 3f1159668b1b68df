from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from openood_diffnb import load_denoiser
from openood_diffnb.cli.common import EXISTING
from openood_diffnb.report.plots import panels

from ..lab import Lab, experiment


@experiment(limit=1000)
@click.option("--snapshots", type=EXISTING, help="The folder of denoisers that `growth` wrote.")
def main(lab: Lab, snapshots: Path | None) -> None:
    """DiffNB, Figure 8: guidance, training steps, timestep and repeats, one at a time."""
    folders = sorted(snapshots.glob("step*")) if snapshots else []
    sweeps: dict[str, Sequence[tuple[object, dict[str, Any]]]] = {
        "guidance": [
            ("no class", {"neighborhood": "random"}),
            *((w, {"guidance": w}) for w in (0, 1, 2, 4)),
        ],
        "training steps": [
            (load_denoiser(f).card.training["steps"], {"denoiser": str(f)}) for f in folders
        ],
        "timestep": [(t, {"timestep": t}) for t in (100, 200, 300, 400, 500, 600)],
        "repeats": [(r, {"repeats": r}) for r in (1, 2, 4, 8)],
    }
    figure, axes = panels(1, len(sweeps), 3.2, 2.8)
    rows: list[list[object]] = [["Setting", "value", "near-OOD AUROC"]]
    for panel, (name, points) in zip(axes.flat, sweeps.items(), strict=True):
        values = [lab.auroc(lab.detector("diffnb_paper", **options)) for _, options in points]
        panel.plot([str(value) for value, _ in points], values, marker="o")
        panel.set(xlabel=name if points else f"{name}: not measured", ylabel="near-OOD AUROC")
        rows += [[name, point[0], value] for point, value in zip(points, values, strict=True)]
    lab.report(rows, figure, lab.near_sets)
