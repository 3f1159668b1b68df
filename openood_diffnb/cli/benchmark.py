"""Commands for the researcher: data, tables, reports and OpenOOD's own scripts."""

from pathlib import Path
from typing import Any

import click

from .common import (
    CLASSIFIER_HELP,
    FILE,
    FOLDER,
    batch_option,
    classifier_option,
    data_root_option,
    feature_layer_option,
    fsood_option,
    id_option,
    set_option,
    weights_option,
)


@click.command("eval")
@id_option
@fsood_option
@data_root_option
@click.option(
    "--classifier",
    required=True,
    multiple=True,
    metavar="SPEC",
    help=f"{CLASSIFIER_HELP} Repeat it for seeds.",
)
@weights_option
@feature_layer_option
@click.option(
    "--postprocessor",
    "names",
    multiple=True,
    metavar="NAME",
    help="A name or file.py:Class, or a variant: 'knn K=5 label=Five'. Repeatable.",
)
@click.option("--config", "configs", type=FILE, multiple=True, help="OpenOOD YAML. Repeatable.")
@set_option
@batch_option
@click.option("--out", type=FOLDER, required=True, help="Gets one folder per postprocessor.")
def evaluate(assignments: tuple[str, ...], **arguments: Any) -> None:
    """Score a benchmark and write OpenOOD's table."""
    from ..core.options import parse_assignments
    from ..runner.evaluating import run_benchmark

    for run in run_benchmark(assignments=parse_assignments(assignments), **arguments):
        click.echo(run)


@click.command()
@click.argument("name", required=False)
@click.option("--id", "identity", metavar="NAME", help="The same as NAME.")
@fsood_option
@data_root_option
@click.option("--checkpoints", type=FOLDER, default="results", show_default=True)
@click.option("--mirror", metavar="URL", help="Fetch URL/<archive>.zip instead of Google Drive.")
def download(
    name: str | None,
    identity: str | None,
    fsood: bool,
    data_root: Path,
    checkpoints: Path,
    mirror: str | None,
) -> None:
    """Fetch OpenOOD's files for cifar10, cifar100, imagenet200 or imagenet."""
    from ..benchmark.download import download_benchmark

    if len(names := {x for x in (name, identity) if x}) != 1:
        raise click.UsageError("name one benchmark")
    classifier = download_benchmark(name := names.pop(), data_root, checkpoints, mirror, fsood)
    click.echo(
        f"Ready: --id {name}{' --fsood' * fsood} --data-root {data_root} --classifier {classifier}"
    )


@click.command()
@id_option
@data_root_option
@classifier_option
@weights_option
@click.option("--count", type=click.IntRange(1), default=5000, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@batch_option
@click.option("--out", type=FOLDER, required=True)
def attack(
    identity: str | None, data_root: Path, classifier: str, weights: Path | None, **arguments: Any
) -> None:
    """Write PGD and OnePixel copies of the ID test images as OpenOOD lists."""
    from ..benchmark.adversarial import write_adversarial_sets
    from ..benchmark.datasets import load_benchmark
    from ..classifiers.loading import load_model

    benchmark = load_benchmark(identity, data_root)
    config = write_adversarial_sets(benchmark, load_model(classifier, weights), **arguments)
    click.echo(f"Score them by adding to `diffnb eval`: --config {config}")


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--root", type=FOLDER, help="The OpenOOD checkout; by default $OPENOOD_ROOT.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def openood(root: Path | None, script: str, arguments: tuple[str, ...]) -> None:
    """Run OpenOOD's main.py or scripts/eval_ood.py with our components."""
    from ..host.launcher import run_script

    run_script(root, script, arguments)
