from dataclasses import replace

import click

from openood_diffnb.classifiers.loading import CHECKPOINT_NAMES
from openood_diffnb.training.classifier import train_classifier
from openood_diffnb.training.recipe import load_recipe
from openood_diffnb.training.starting import train_network

from ..lab import Lab, experiment
from .table1 import make_table


@experiment()
@click.option("--epochs", type=click.IntRange(1), default=100, show_default=True)
@click.option("--width", type=click.IntRange(1), default=64, show_default=True)
def main(lab: Lab, epochs: int, width: int) -> None:
    """Train the paper's denoiser and OpenOOD's ResNet-18, and make Table 1. Needs OpenOOD.

    `--set` changes the denoiser's recipe. The same command continues after any interruption.
    """
    benchmark, dataset = lab.benchmark, lab.benchmark.dataset
    recipe = load_recipe(["diffnb_paper"], lab.assignments)
    checkpoint = lab.out / f"resnet18_e{epochs}_lr0.1_w{width}" / CHECKPOINT_NAMES[0]
    if not checkpoint.exists():
        train_classifier(benchmark.train, benchmark.normalization, checkpoint, epochs, width)
    lists, sizes = (benchmark.train, benchmark.val), (dataset.num_classes, dataset.image_size)
    training = train_network(recipe, *lists, *sizes, lab.out / "denoiser", [benchmark.name])
    if training.step < recipe.steps:
        raise click.ClickException("out of time; the same command continues")
    make_table(
        replace(
            lab, assignments={}, classifier_spec=str(checkpoint), denoiser_source=str(training.out)
        ),
        {},
    )
