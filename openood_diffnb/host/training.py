"""The denoiser as a network, a trainer and an evaluator of OpenOOD's `train` pipeline."""

from pathlib import Path
from typing import Any

from ..data.images import ImageSet
from ..denoisers.unet import UNetDenoiser
from ..training.building import build_denoiser
from ..training.denoising import DenoiserTraining, DenoisingError, NoisyExamples
from ..training.recipe import Recipe, load_recipe
from .loaders import listed_images
from .paths import typed

NAME = "denoiser"


def _recipe(arguments: Any) -> Recipe:
    given = dict(arguments or {})
    if "pretrained" in given:
        given["pretrained"] = typed.path(given["pretrained"])
    return load_recipe(overrides=given)


def _clean_images(loader: Any) -> ImageSet:
    """Without the training transform's black-padded crops, which a denoiser would learn."""
    return listed_images(loader, labelled=True, augmented=True)


def denoiser_network(config: Any) -> UNetDenoiser:
    return build_denoiser(_recipe(config.recipe), config.num_classes, config.image_size)


class DenoiserTrainer:
    """Runs an equal share of the recipe's steps per epoch, into `<output_dir>/denoiser`."""

    def __init__(self, net: UNetDenoiser, train_loader: Any, val_loader: Any, config: Any) -> None:
        self.epochs = config.optimizer.num_epochs
        train, val = _clean_images(train_loader), _clean_images(val_loader)
        recipe = _recipe(config.trainer.trainer_args)
        net.card = net.card.replace(seen=sorted({*net.card.seen, config.dataset.name}))
        self.training = DenoiserTraining(net, recipe, train, val, Path(config.output_dir, NAME))

    def train_epoch(self, epoch_idx: int) -> tuple[UNetDenoiser, dict[str, float]]:
        loss = self.training.run(until=self.training.recipe.steps * epoch_idx // self.epochs)
        return self.training.network, {"epoch_idx": epoch_idx, "loss": loss}


class DenoiserEvaluator:
    def __init__(self, config: Any) -> None:
        self.recipe = _recipe(config.trainer.trainer_args)

    def eval_acc(
        self, net: UNetDenoiser, data_loader: Any, postprocessor: Any = None, epoch_idx: int = -1
    ) -> dict[str, float]:
        """OpenOOD's recorder keeps the highest non-negative `acc`, so that is 1 / (1 + loss)."""
        images = _clean_images(data_loader).spread(self.recipe.validation_images)
        loss = DenoisingError(net).mean_error(NoisyExamples(images, self.recipe, net).fixed())
        return {"epoch_idx": epoch_idx, "loss": loss, "acc": 1 / (1 + loss)}
