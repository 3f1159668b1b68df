"""Commands that train and try a denoiser."""

from pathlib import Path
from typing import Any

import click

from .common import (
    EXISTING,
    FILE,
    FOLDER,
    SAMPLER,
    batch_option,
    data_root_option,
    id_option,
    set_option,
)

denoiser_argument = click.argument("denoiser")
steps_option = click.option("--steps", type=click.IntRange(1, 1000), default=50, show_default=True)
sampler_option = click.option("--sampler", type=SAMPLER, default="ddim", show_default=True)
picture_option = click.option("--out", type=FILE, required=True, help="The picture to write.")


@click.command()
@id_option
@click.option(
    "--fsood",
    is_flag=True,
    expose_value=False,
    help="The same as without: both boards have one training set.",
)
@data_root_option
@click.option(
    "--images", type=FOLDER, help="Instead of --id: a folder, with one subfolder per class."
)
@click.option(
    "--config",
    "configs",
    multiple=True,
    metavar="FILE",
    help="A recipe's file or name. Repeatable.",
)
@set_option
@batch_option
@click.option("--out", type=FOLDER, required=True, help="The network's folder.")
def train(
    identity: str | None,
    data_root: Path,
    images: Path | None,
    configs: tuple[str, ...],
    assignments: tuple[str, ...],
    batch_size: int | None,
    out: Path,
) -> None:
    """Train a denoiser, a teacher or a student, or continue the run in --out."""
    from ..benchmark.datasets import describes_data, load_benchmark
    from ..core.config import read_config
    from ..core.options import parse_assignments
    from ..core.processes import is_main
    from ..training.starting import choose_recipe, train_network, train_on_folder

    files = {name: read_config(Path(name)) for name in configs if Path(name).is_file()}
    data_files = [name for name, config in files.items() if describes_data(config)]
    if (images is None) == (identity is None and not data_files):
        raise click.UsageError("give either --id or --images")
    recipes = [name for name in configs if name not in data_files or "trainer" in files[name]]
    overrides = parse_assignments(assignments)
    if images is None:
        benchmark = load_benchmark(identity, data_root, [Path(name) for name in data_files])
        classes, size = benchmark.dataset.num_classes, benchmark.dataset.image_size
        recipe = choose_recipe(recipes, overrides, size, len(benchmark.train), out)
        lists = benchmark.train, benchmark.val
        training = train_network(recipe, *lists, classes, size, out, [benchmark.name], batch_size)
    else:
        training = train_on_folder(images, recipes, overrides, out, batch_size)
    step, steps = training.step, training.recipe.steps
    if is_main():
        hint = "" if step >= steps else "; the same command continues it"
        click.echo(f"Saved {out} at step {step} of {steps}{hint}")


@click.command()
@denoiser_argument
@click.option("--count", type=click.IntRange(1, 4096), default=16, show_default=True)
@click.option("--label", "labels", type=int, multiple=True, help="A class to draw. Repeatable.")
@click.option("--guidance", type=click.FloatRange(0, 100), default=0.0, show_default=True)
@steps_option
@sampler_option
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@batch_option
@picture_option
def sample(denoiser: str, batch_size: int | None, out: Path, **options: Any) -> None:
    """Draw a grid of images from DENOISER."""
    from ..core.destinations import output_file
    from ..data.pixels import require_picture_name, save_grid
    from ..denoisers import generation
    from ..denoisers.loading import load_denoiser

    require_picture_name(out)
    with output_file(out, "sample") as scratch:
        model = load_denoiser(denoiser, batch_size=batch_size)
        save_grid(generation.sample(model, **options), scratch, columns=8)


@click.command()
@denoiser_argument
@click.argument("first", type=EXISTING)
@click.argument("second", type=EXISTING)
@click.option("--mode", type=click.Choice(["symmetric", "asymmetric"]), default="symmetric")
@click.option("--frames", type=click.IntRange(2, 256), default=9, show_default=True)
@steps_option
@sampler_option
@picture_option
def interpolate(denoiser: str, first: Path, second: Path, out: Path, **options: Any) -> None:
    """Draw a row of images that lead from FIRST to SECOND."""
    from ..core.destinations import output_file
    from ..data.cropping import Crop
    from ..data.decoding import to_rgb
    from ..data.pixels import require_picture_name, save_grid
    from ..denoisers import generation
    from ..denoisers.loading import load_denoiser

    require_picture_name(out)
    with output_file(out, "interpolate", [first, second]) as scratch:
        model = load_denoiser(denoiser)
        crop = Crop(model.shape[1], model.shape[1])
        frames = generation.interpolate(model, crop(to_rgb(first)), crop(to_rgb(second)), **options)
        save_grid(frames, scratch, columns=len(frames))
