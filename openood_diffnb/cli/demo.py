"""The whole product on a data set that needs no download."""

from pathlib import Path

import click

from .common import FOLDER

DENOISER_RECIPE = {"steps": 1200, "validate_every": 1200}


@click.command()
@click.option("--out", type=FOLDER, default="runs/demo", show_default=True)
def demo(out: Path) -> None:
    """Train on scikit-learn's digits, run every detector and write a report."""
    from ..benchmark.classifier_training import train_classifier
    from ..benchmark.classifiers import load_networks
    from ..benchmark.datasets import load_benchmark
    from ..benchmark.digits import CLASSES, SIZE, write_digits
    from ..benchmark.evaluation import OwnPostprocessor, evaluate
    from ..diffusion.recipe import load_recipe
    from ..diffusion.training import train_denoiser
    from ..report.page import render_page
    from ..storage import write_text
    from .selection import choose_setups

    data, checkpoint, denoiser = out / "data", out / "classifier.ckpt", out / "denoiser"
    benchmark = load_benchmark(str(write_digits(data)), data)
    if not checkpoint.exists():
        train_classifier(
            benchmark.train, benchmark.normalization, checkpoint, 30, width=16, shift=1, flip=False
        )
    recipe = load_recipe(["small"], DENOISER_RECIPE)
    train_denoiser(recipe, benchmark.train, benchmark.val, CLASSES, SIZE, denoiser)
    names = ("msp", "knn", "diffnb", "condrecon", "diffknn")
    setups = choose_setups(names, (), {"denoiser": str(denoiser)})
    networks = load_networks(str(checkpoint))
    runs = evaluate(benchmark, networks, [OwnPostprocessor(setup) for setup in setups], out)
    for run in runs:
        click.echo(run)
    write_text(out / "report.html", render_page(runs))
    click.echo(f"Open {out / 'report.html'} in a browser.")
