"""Commands for the researcher: data, tables, reports and OpenOOD's own scripts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from .common import (
    EXISTING,
    FILE,
    FOLDER,
    classifier_option,
    data_root_option,
    id_option,
    set_option,
)


@click.command("eval")
@id_option
@data_root_option
@classifier_option
@click.option(
    "--postprocessor",
    "names",
    multiple=True,
    metavar="NAME",
    help="A name, or file.py:Class. Repeatable.",
)
@click.option("--config", "configs", type=FILE, multiple=True, help="OpenOOD YAML. Repeatable.")
@set_option
@click.option("--batch-size", type=click.IntRange(1), help="The most images to score at once.")
@click.option("--out", type=FOLDER, required=True, help="Gets one folder per postprocessor.")
def evaluate(
    identity: str | None,
    data_root: Path,
    classifier: str,
    names: tuple[str, ...],
    configs: tuple[Path, ...],
    assignments: tuple[str, ...],
    batch_size: int | None,
    out: Path,
) -> None:
    """Score a benchmark and write OpenOOD's table."""
    from ..benchmark import evaluation
    from ..benchmark.datasets import load_benchmark
    from ..classifiers.loading import load_networks
    from ..core.cache import Cache
    from ..core.options import parse_assignments
    from .selection import as_postprocessor, choose_setups

    setups = choose_setups(names, configs, parse_assignments(assignments))
    postprocessors = [as_postprocessor(setup) for setup in setups]
    benchmark = load_benchmark(identity, data_root, configs)
    networks = load_networks(classifier)
    cache = Cache.default()
    for run in evaluation.evaluate(benchmark, networks, postprocessors, out, cache, batch_size):
        click.echo(run)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=EXISTING)
@click.option("--out", type=FILE, help="By default report.html, or standard output for an export.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["html", "markdown", "latex", "leaderboard"]),
    help="By default, what the extension of --out says (.html, .md, .tex, .csv).",
)
@click.option("--training", default="CrossEntropy", help="The leaderboard's Training column.")
def report(runs: tuple[Path, ...], out: Path | None, kind: str | None, training: str) -> None:
    """Write an HTML page about RUNS, or export their table."""
    from ..benchmark.runs import find_runs
    from ..core.destinations import output_file
    from ..core.files import write_text
    from ..report import exports
    from ..report.page import render_page

    suffixes = {".md": "markdown", ".tex": "latex", ".csv": "leaderboard"}
    kind = kind or suffixes.get(out.suffix.lower() if out else "", "html")
    found = find_runs(list(runs))
    renderers: dict[str, Callable[..., str]] = {
        "html": render_page,
        "markdown": exports.markdown,
        "latex": exports.latex,
        "leaderboard": partial(exports.leaderboard_rows, training=training),
    }
    render = renderers[kind]
    if out is None and kind != "html":
        click.echo(render(found), nl=False)
        return
    with output_file(out or Path("report.html"), "report") as scratch:
        write_text(scratch, render(found))
    click.echo(f"Wrote {out or 'report.html'}")


@click.command()
@click.argument("name", type=click.Choice(["cifar10", "cifar100"]))
@data_root_option
@click.option("--checkpoints", type=FOLDER, default="results", show_default=True)
@click.option("--mirror", metavar="URL", help="Fetch URL/<archive>.zip instead of Google Drive.")
def download(name: str, data_root: Path, checkpoints: Path, mirror: str | None) -> None:
    """Fetch OpenOOD's lists, images and three classifiers for a benchmark."""
    from ..benchmark.download import download_benchmark

    classifiers = download_benchmark(name, data_root, checkpoints, mirror)
    click.echo(f"Ready: --id {name} --data-root {data_root} --classifier {classifiers}")


@click.command()
@id_option
@data_root_option
@classifier_option
@click.option("--count", type=click.IntRange(1), default=5000, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--out", type=FOLDER, required=True)
def attack(
    identity: str | None, data_root: Path, classifier: str, count: int, seed: int, out: Path
) -> None:
    """Write PGD and OnePixel copies of the ID test images as OpenOOD lists."""
    from ..benchmark.adversarial import write_adversarial_sets
    from ..benchmark.datasets import load_benchmark
    from ..classifiers.loading import load_network

    benchmark = load_benchmark(identity, data_root)
    config = write_adversarial_sets(benchmark, load_network(classifier), count, seed, out)
    click.echo(f"Score them by adding to `diffnb eval`: --config {config}")


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("--root", type=FOLDER, help="The OpenOOD checkout; by default $OPENOOD_ROOT.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def openood(root: Path | None, script: str, arguments: tuple[str, ...]) -> None:
    """Run OpenOOD's main.py or scripts/eval_ood.py with our components."""
    from ..host.launcher import run_script

    run_script(root, script, arguments)
