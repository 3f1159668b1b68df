import shutil
from functools import partial
from pathlib import Path

import click

from openood_diffnb.diffusion.recipe import build_denoiser, load_recipe
from openood_diffnb.diffusion.training import STATE_FILE, Training
from openood_diffnb.report.plots import panels
from openood_diffnb.runtime import on_main
from openood_diffnb.storage import atomic

from .lab import Lab, experiment


def snapshot(training: Training, folder: Path) -> None:
    with atomic(folder) as scratch:
        shutil.copytree(training.out, scratch, ignore=shutil.ignore_patterns(STATE_FILE))


@experiment(limit=1000)
@click.option("--config", "configs", multiple=True, help="The recipe's files or names.")
@click.option("--snapshots", type=click.IntRange(1), default=4, show_default=True)
def main(lab: Lab, configs: tuple[str, ...], snapshots: int) -> None:
    """Train a conditional denoiser, and follow `diffnb`'s validation AUROC as the steps double.

    Step 0 is the `pretrained` model. `--set` changes the recipe. The denoiser and its snapshots
    are kept under --out.
    """
    recipe, benchmark = load_recipe(configs, lab.assignments), lab.benchmark
    lab.assignments = {}
    denoiser = build_denoiser(recipe, benchmark.dataset.num_classes, benchmark.dataset.image_size)
    training = Training(denoiser, recipe, benchmark.train, benchmark.val, lab.out / "denoiser")
    results = {}
    for steps in sorted({max(1, recipe.steps >> halvings) for halvings in range(snapshots)}):
        folder = lab.out / "snapshots" / f"step{steps:08d}"
        if not on_main(folder.exists):
            training.run(until=steps)
            if training.step < steps:
                raise click.ClickException("out of time; the same command continues")
            on_main(partial(snapshot, training, folder))
        results[steps] = lab.auroc(
            lab.detector("diffnb", denoiser=str(folder)), lab.validation_sets
        )
    yardsticks = {
        name: lab.auroc(lab.detector(name), lab.validation_sets) for name in ("msp", "knn")
    }
    if recipe.pretrained != "none":
        start = lab.detector("diffnb", denoiser=recipe.pretrained, neighborhood="random")
        results = {0: lab.auroc(start, lab.validation_sets), **results}
    figure, axes = panels(1, 1, 5)
    axes[0, 0].plot(list(results), list(results.values()), marker="o", label="diffnb")
    for (name, value), style in zip(yardsticks.items(), (":", "--"), strict=True):
        axes[0, 0].axhline(value, color="grey", ls=style, label=name)
    axes[0, 0].set(xlabel="training steps", ylabel="validation AUROC")
    axes[0, 0].legend(frameon=False)
    rows = [("Training steps", "validation AUROC"), *results.items(), *yardsticks.items()]
    lab.report(rows, figure, lab.validation_sets)
