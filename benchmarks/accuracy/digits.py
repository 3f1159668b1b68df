from pathlib import Path

import click
import numpy as np
import torch

from openood_diffnb.benchmark.digits import split_digits, write_benchmark
from openood_diffnb.cli.common import EXISTING, FOLDER
from openood_diffnb.data.cropping import Crop
from openood_diffnb.data.folders import read_folder


@click.command()
@click.option("--images", type=EXISTING, required=True, help="Subfolders 0 to 9.")
@click.option("--size", type=click.IntRange(8, 64), default=16, show_default=True)
@click.option("--out", type=FOLDER, required=True)
def main(images: Path, size: int, out: Path) -> None:
    """Make a benchmark of MNIST: digits 0 to 5 against 6 to 9, and against photo patches."""
    found = read_folder(images, Crop(size, size))[0]
    shuffled = found.select(np.random.RandomState(0).permutation(len(found)).tolist())
    inside, outside = split_digits(shuffled.read(), torch.tensor(shuffled.require_labels()))
    config = write_benchmark(out, "mnist0to5", inside, outside, photos=500)
    click.echo(f"--id {config} --data-root {out}")
