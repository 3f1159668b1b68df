"""Commands for the engineer: fit on a folder, score new images, and see why."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from .common import (
    EXISTING,
    FILE,
    FOLDER,
    batch_option,
    images_option,
    model_options,
    rate_option,
    set_option,
)


@click.command()
@images_option
@click.option("--calibration", type=FOLDER, help="ID images that the classifier has never seen.")
@model_options
@click.option("--postprocessor", "name", metavar="NAME", help="By default, diffknn.")
@click.option("--config", "configs", type=FILE, multiple=True, help="OpenOOD YAML. Repeatable.")
@set_option
@click.option("--thumbnails", is_flag=True, help="Keep small copies of the images, for `explain`.")
@batch_option
@click.option("--out", type=FOLDER, required=True, help="The detector's folder.")
def fit(
    images: Path,
    calibration: Path | None,
    classifier: str,
    weights: Path | None,
    feature_layer: str | None,
    name: str | None,
    configs: tuple[Path, ...],
    assignments: tuple[str, ...],
    thumbnails: bool,
    batch_size: int | None,
    out: Path,
    **stated: Any,
) -> None:
    """Fit a detector on a folder of images and save it."""
    from ..classifiers.loading import load_model
    from ..core.execution import pick_device
    from ..core.options import parse_assignments
    from ..core.processes import is_main
    from ..deploy import fitting, folder
    from ..deploy.preparation import Stated
    from ..networks import NETWORK_OPTIONS
    from ..runner.selection import choose_setups

    names = [name] if name else [] if configs else [fitting.DEFAULT_POSTPROCESSOR]
    setup, *others = choose_setups(names, configs, parse_assignments(assignments))
    if others:
        raise click.UsageError("the configs name more than one postprocessor")
    if setup.detector_type is None:
        raise click.UsageError(
            f"{setup.name} is OpenOOD's, and only `eval` and `compare` run those"
        )
    setup = fitting.without_benchmark(setup)
    pick_device()
    networks = (x for key in NETWORK_OPTIONS for x in str(setup.args.get(key, "")).split("+"))
    inputs = [classifier, *map(str, configs), *networks]
    with folder.destination(out, inputs) if is_main() else nullcontext() as destination:
        detector = fitting.fit_model(
            images,
            load_model(classifier, weights),
            setup,
            Stated(**stated),
            calibration=calibration,
            feature_layer=feature_layer,
            thumbnails=thumbnails,
            batch_size=batch_size,
            to_save=True,
        )
        if destination:
            folder.write(detector, destination)
            note = "" if calibration else " It gives scores, and after `diffnb calibrate` verdicts."
            click.echo(f"Saved {out}.{note}")


@click.command()
@click.argument("detector", type=EXISTING)
@click.argument("paths", nargs=-1, type=EXISTING)
@click.option(
    "--calibration", "--images", "more", type=EXISTING, multiple=True, help="The same as PATHS."
)
@batch_option
@click.option("--out", type=FOLDER, help="Another folder to save it in.")
def calibrate(
    detector: Path,
    paths: tuple[Path, ...],
    more: tuple[Path, ...],
    batch_size: int | None,
    out: Path | None,
) -> None:
    """Replace DETECTOR's calibration by in-distribution images that no model has seen."""
    from ..core.execution import pick_device
    from ..core.processes import is_main
    from ..deploy import folder
    from ..deploy.fitted import load

    pick_device()
    fitted = load(detector, batch_size)
    with folder.destination(out or detector) if is_main() else nullcontext() as destination:
        fitted = fitted.calibrate([*paths, *more])
        if destination:
            folder.write(fitted, destination)
            click.echo(
                f"Calibrated {out or detector} on {len(fitted.require_calibration())} images"
            )


@click.command()
@click.argument("detector", type=EXISTING)
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@rate_option
@click.option("--group", is_flag=True, help="Also test whether the images have shifted as a whole.")
@batch_option
@click.option("--out", type=FILE, required=True, help="The CSV file to write.")
def score(
    detector: Path,
    paths: tuple[Path, ...],
    false_alarm_rate: float,
    group: bool,
    batch_size: int | None,
    out: Path,
) -> None:
    """Score image files, and the images in folders.

    The exit status is 1 if any image could not be read.
    """
    from ..core.cache import Cache
    from ..core.destinations import output_file
    from ..core.execution import pick_device
    from ..core.processes import is_main
    from ..deploy.fitted import load
    from ..deploy.spreadsheet import write_verdicts

    pick_device()
    with output_file(out, "score", paths) if is_main() else nullcontext() as scratch:
        fitted = load(detector, batch_size)
        if group:
            fitted.require_calibration()
        verdicts = fitted.score(paths, false_alarm_rate, cache=Cache.default())
        if scratch is None:
            return
        write_verdicts(verdicts, scratch)
    failed = [verdict for verdict in verdicts if verdict.error]
    flagged = sum(bool(verdict.is_ood) for verdict in verdicts)
    outcome = "no calibration, so no verdicts" if fitted.calibration is None else f"{flagged} OOD"
    click.echo(f"Wrote {out}: {len(verdicts) - len(failed)} images scored, {outcome}")
    if group:
        p_value = fitted.shift_p_value(verdicts)
        finding = "has shifted" if p_value <= false_alarm_rate else "shows no shift"
        click.echo(f"The group {finding} (p = {p_value:.3g})")
    if failed:
        raise click.ClickException(f"{len(failed)} image(s) not scored. First: {failed[0].error}")


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=EXISTING, metavar="[DETECTOR] IMAGE")
@click.option("--detector", type=EXISTING, help="The folder that `diffnb fit` wrote.")
@rate_option
@click.option("--out", type=FILE, default="explanation.png", show_default=True)
def explain(
    inputs: tuple[Path, ...], detector: Path | None, false_alarm_rate: float, out: Path
) -> None:
    """Draw why IMAGE got its score."""
    from ..core.destinations import output_file
    from ..deploy.fitted import load
    from ..report.explanation import draw_explanation

    given = inputs if detector is None else (detector, *inputs)
    if len(given) != 2:
        raise click.UsageError("give one detector and one image")
    with output_file(out, "explain", given) as scratch:
        lines = draw_explanation(load(given[0]), given[1], false_alarm_rate, scratch)
    click.echo("\n".join([*lines, f"Wrote {out}"]))
