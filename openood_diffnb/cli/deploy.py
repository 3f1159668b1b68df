"""Commands for the engineer: fit on a folder, score new images, and see why."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from .common import (
    EXISTING,
    FILE,
    FOLDER,
    batch_option,
    classifier_option,
    feature_layer_option,
    set_option,
    weights_option,
)

rate_option = click.option(
    "--false-alarm-rate",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    show_default=True,
    help="The share of in-distribution images that may be flagged.",
)
images_option = click.option("--images", type=FOLDER, required=True, help="In-distribution images.")


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """The classifier, and the fields of `Stated`."""
    options = (
        *(classifier_option, weights_option, feature_layer_option),
        click.option(
            "--normalization", help="cifar10, imagenet, ... or three means and three s.d."
        ),
        click.option(
            "--image-size", metavar="SIZE", help="The classifier's input: 224, or 224x320."
        ),
        click.option(
            "--pre-size",
            metavar="SIZE",
            help="The resize before the centre crop: 256, or 224x224 to stretch.",
        ),
        click.option("--interpolation", help="Of that resize: bilinear, bicubic, ..."),
        click.option(
            "--transform",
            metavar="FILE.py:NAME",
            help="Or the classifier's own pipeline, to be measured.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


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
    inputs = [classifier, *map(str, configs), *str(setup.args.get("denoiser", "")).split("+")]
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
