import click

from openood_diffnb.classifiers.loading import CHECKPOINT_NAMES
from openood_diffnb.training.classifier import train_classifier

from ..lab import Lab, experiment


@experiment()
@click.option("--epochs", type=click.IntRange(1), default=100, show_default=True)
@click.option("--width", type=click.IntRange(1), default=64, show_default=True)
@click.option("--shift", type=click.IntRange(0), default=4, show_default=True)
@click.option("--flip/--no-flip", default=True)
@click.option("--seed", type=click.IntRange(0), default=0)
def main(lab: Lab, epochs: int, width: int, shift: int, flip: bool, seed: int) -> None:
    """Train a ResNet-18 by OpenOOD's recipe, into OUT/s<seed>/best.ckpt."""
    benchmark, checkpoint = lab.benchmark, lab.out / f"s{seed}" / CHECKPOINT_NAMES[0]
    if not checkpoint.exists():
        train_classifier(
            benchmark.train, benchmark.normalization, checkpoint, epochs, width, shift, flip, seed
        )
    click.echo(f"--classifier {lab.out}")
