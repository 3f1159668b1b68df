"""The command that measures the detectors on a user's folders."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from .common import (
    FOLDER,
    batch_option,
    images_option,
    model_options,
    rate_option,
    set_option,
)


@click.command()
@images_option
@click.option(
    "--held-out",
    "--calibration",
    "--test",
    "held_out",
    type=FOLDER,
    help="ID images that the classifier has never seen. By default, a fifth of --images.",
)
@click.option("--ood", type=FOLDER, multiple=True, required=True, help="OOD images. Repeatable.")
@model_options
@click.option(
    "--postprocessor",
    "names",
    multiple=True,
    metavar="NAME",
    help="Repeatable. By default, all that need no denoiser.",
)
@set_option
@rate_option
@batch_option
@click.option("--out", type=FOLDER, default="runs/compare", show_default=True)
def compare(
    images: Path,
    held_out: Path | None,
    ood: tuple[Path, ...],
    classifier: str,
    weights: Path | None,
    feature_layer: str | None,
    names: tuple[str, ...],
    assignments: tuple[str, ...],
    false_alarm_rate: float,
    batch_size: int | None,
    out: Path,
    **stated: Any,
) -> None:
    """Measure the detectors on your own folders of in-distribution and OOD images."""
    from ..classifiers.loading import load_model
    from ..core.destinations import output_file
    from ..core.execution import pick_device
    from ..core.files import write_text
    from ..core.options import parse_assignments
    from ..core.processes import is_main
    from ..deploy.preparation import Stated
    from ..report.page import render_page
    from ..runner import comparing
    from ..runner.selection import choose_setups

    setups = choose_setups(names or comparing.DEFAULT_NAMES, (), parse_assignments(assignments))
    pick_device()
    with output_file(out / "report.html", "report") if is_main() else nullcontext() as scratch:
        model = load_model(classifier, weights)
        runs = list(
            comparing.compare(
                images,
                held_out,
                ood,
                model,
                Stated(**stated),
                setups,
                false_alarm_rate,
                out,
                batch_size,
                feature_layer,
            )
        )
        if scratch:
            write_text(scratch, render_page(runs, per_set=True, metrics=["AUROC"]))
            click.echo(comparing.comparison_table(runs, false_alarm_rate))
            click.echo(f"Wrote {out / 'report.html'}")
