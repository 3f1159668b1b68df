"""Starting a training run, or continuing the one in its folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.execution import pick_device
from ..data.cropping import Crop
from ..data.folders import read_folder
from ..data.images import ImageSet
from .building import build_denoiser
from .folder import earlier_settings
from .loop import Training
from .recipe import Recipe, cpu_settings, load_recipe

VALIDATION_SHARE = 20  # one image in this many of a plain folder is held out
MAX_DEFAULT_SIZE = 64  # the paper's UNet attends at half the image's size, too costly above this


def choose_recipe(
    configs: Sequence[str], overrides: Mapping[str, Any], size: int | None, images: int, out: Path
) -> Recipe:
    """If the user describes no network, that of the run in `out`, or one to suit the device."""
    large = {"image_size": MAX_DEFAULT_SIZE} if size and size > MAX_DEFAULT_SIZE else None
    suited = large if pick_device().type == "cuda" else cpu_settings(size, images)
    return load_recipe(configs, overrides, earlier_settings(out) or suited)


def train_denoiser(
    recipe: Recipe,
    train: ImageSet,
    val: ImageSet,
    classes: int,
    size: int | None,
    out: Path,
    seen: Sequence[str] = (),
    batch_size: int | None = None,
) -> Training:
    """Train a denoiser into `out`, or continue the run that is there."""
    denoiser = build_denoiser(recipe, classes, size, seen)
    training = Training(denoiser, recipe, train, val, out, batch_size)
    training.run()
    return training


def train_on_folder(
    folder: Path,
    configs: Sequence[str],
    overrides: Mapping[str, Any],
    out: Path,
    batch_size: int | None = None,
) -> Training:
    images, names = read_folder(folder, Crop(1, 1))
    recipe = choose_recipe(configs, overrides, None, len(images), out)
    if recipe.conditional:
        images.require_labels()
    denoiser = build_denoiser(recipe, len(names), None)
    images = images.cropped(Crop(denoiser.shape[1], denoiser.shape[1]))
    count = min(recipe.validation_images, max(1, len(images) // VALIDATION_SHARE))
    held = set(images.spread_rows(count))
    kept = images.select(row for row in range(len(images)) if row not in held)
    training = Training(denoiser, recipe, kept, images.select(sorted(held)), out, batch_size)
    training.run()
    return training
