"""Starting a training run, or continuing the one in its folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.execution import pick_device
from ..data.cropping import Crop
from ..data.folders import read_folder
from ..data.images import ImageSet
from ..networks import Network
from .building import build_denoiser
from .denoising import DenoiserTraining
from .folder import earlier_settings
from .loop import Training
from .recipe import (
    MAX_DEFAULT_SIZE,
    ObserverRecipe,
    Recipe,
    StudentRecipe,
    TeacherRecipe,
    cpu_settings,
    load_observer_recipe,
    load_recipe,
    observer_kind,
)
from .teaching import ObserverTraining, StudentTraining, build_observer

VALIDATION_SHARE = 20  # one image in this many of a plain folder is held out
AnyRecipe = Recipe | ObserverRecipe
_TRAININGS = {
    Recipe: DenoiserTraining,
    TeacherRecipe: ObserverTraining,
    StudentRecipe: StudentTraining,
}


def choose_recipe(
    configs: Sequence[str], overrides: Mapping[str, Any], size: int | None, images: int, out: Path
) -> AnyRecipe:
    """If the user describes no network, that of the run in `out`, or one to suit the device."""
    if kind := observer_kind(configs):
        return load_observer_recipe(kind, configs, overrides)
    large = {"image_size": MAX_DEFAULT_SIZE} if size and size > MAX_DEFAULT_SIZE else None
    suited = large if pick_device().type == "cuda" else cpu_settings(size, images)
    return load_recipe(configs, overrides, earlier_settings(out) or suited)


def build_network(
    recipe: AnyRecipe, classes: int, size: int | None, seen: Sequence[str] = ()
) -> Network:
    if isinstance(recipe, Recipe):
        return build_denoiser(recipe, classes, size, seen)
    return build_observer(recipe, classes, size, seen)


def start_training(
    network: Network,
    recipe: AnyRecipe,
    train: ImageSet,
    val: ImageSet,
    out: Path,
    batch_size: int | None = None,
) -> Training[Any, Any]:
    """A run into `out`, at its first step or at the one that it had reached."""
    kind: Any = _TRAININGS[type(recipe)]
    return kind(network, recipe, train, val, out, batch_size)


def train_network(
    recipe: AnyRecipe,
    train: ImageSet,
    val: ImageSet,
    classes: int,
    size: int | None,
    out: Path,
    seen: Sequence[str] = (),
    batch_size: int | None = None,
) -> Training[Any, Any]:
    """Train into `out`, or continue the run that is there."""
    network = build_network(recipe, classes, size, seen)
    training = start_training(network, recipe, train, val, out, batch_size)
    training.run()
    return training


def train_on_folder(
    folder: Path,
    configs: Sequence[str],
    overrides: Mapping[str, Any],
    out: Path,
    batch_size: int | None = None,
) -> Training[Any, Any]:
    images, names = read_folder(folder, Crop(1, 1))
    recipe = choose_recipe(configs, overrides, None, len(images), out)
    if not isinstance(recipe, Recipe) or recipe.conditional:
        images.require_labels()
    network = build_network(recipe, len(names), None)
    images = images.cropped(Crop(network.shape[1], network.shape[1]))
    count = min(recipe.validation_images, max(1, len(images) // VALIDATION_SHARE))
    held = set(images.spread_rows(count))
    kept = images.select(row for row in range(len(images)) if row not in held)
    training = start_training(network, recipe, kept, images.select(sorted(held)), out, batch_size)
    training.run()
    return training
