"""The whole product on a data set that needs no download."""

from pathlib import Path

import click

from .common import FOLDER

DENOISER_RECIPE = {"steps": 1000, "validate_every": 1000}


@click.command()
@click.option("--out", type=FOLDER, default="runs/demo", show_default=True)
def demo(out: Path) -> None:
    """Train on scikit-learn's digits, run every detector and write a report."""
    from ..benchmark.datasets import load_benchmark
    from ..benchmark.digits import CLASSES, SIZE, classifier, write_digits
    from ..benchmark.evaluation import OwnPostprocessor, evaluate
    from ..classifiers.loading import load_models
    from ..core.cache import Cache
    from ..core.destinations import output_file
    from ..core.files import write_text
    from ..report.page import render_page
    from ..runner.selection import choose_setups
    from ..training.recipe import load_recipe
    from ..training.starting import train_network

    data, denoiser = out / "data", out / "denoiser"
    benchmark = load_benchmark(str(write_digits(data)), data)
    recipe = load_recipe(["small"], DENOISER_RECIPE)
    train_network(recipe, benchmark.train, benchmark.val, CLASSES, SIZE, denoiser)
    names = ("msp", "knn", "diffnb", "condrecon", "diffknn")
    setups = choose_setups(names, (), {"denoiser": str(denoiser)})
    models, postprocessors = load_models(classifier()), list(map(OwnPostprocessor, setups))
    runs = list(evaluate(benchmark, models, postprocessors, out, Cache.default()))
    for run in runs:
        click.echo(run)
    with output_file(out / "report.html", "report") as scratch:
        write_text(scratch, render_page(runs))
    click.echo(f"Open {out / 'report.html'} in a browser.")
