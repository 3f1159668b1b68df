"""The denoiser as a network, a trainer and an evaluator of OpenOOD's `train` pipeline."""

from pathlib import Path
from typing import Any

import torch

from ..diffusion.denoiser import Denoiser
from ..diffusion.examples import Examples
from ..diffusion.recipe import Recipe, build_denoiser, load_recipe
from ..diffusion.training import Training
from ..images import ImageSet
from .loaders import Preprocessing, listed_images

NAME = "denoiser"


def _recipe(arguments: Any) -> Recipe:
    return load_recipe(overrides=dict(arguments or {}))


def _clean_images(loader: Any) -> ImageSet:
    """Without the training transform's black-padded crops, which a denoiser would learn."""
    return listed_images(loader, Preprocessing(loader.dataset.transform_aux_image), labelled=True)


def denoiser_network(config: Any) -> Denoiser:
    return build_denoiser(_recipe(config.recipe), config.num_classes, config.image_size)


class DenoiserTrainer:
    """Runs an equal share of the recipe's steps per epoch, into `<output_dir>/denoiser`."""

    def __init__(self, net: Denoiser, train_loader: Any, val_loader: Any, config: Any) -> None:
        self.epochs = config.optimizer.num_epochs
        train, val = _clean_images(train_loader), _clean_images(val_loader)
        recipe = _recipe(config.trainer.trainer_args)
        self.training = Training(net, recipe, train, val, Path(config.output_dir, NAME))

    def train_epoch(self, epoch_idx: int) -> tuple[Denoiser, dict[str, float]]:
        loss = self.training.run(until=self.training.recipe.steps * epoch_idx // self.epochs)
        return self.training.denoiser, {"epoch_idx": epoch_idx, "loss": loss}


class DenoiserEvaluator:
    def __init__(self, config: Any) -> None:
        self.recipe = _recipe(config.trainer.trainer_args)

    @torch.no_grad()
    def eval_acc(
        self, net: Denoiser, data_loader: Any, postprocessor: Any = None, epoch_idx: int = -1
    ) -> dict[str, float]:
        """OpenOOD's recorder keeps the highest non-negative `acc`, so that is 1 / (1 + loss)."""
        images = _clean_images(data_loader).spread(self.recipe.validation_images)
        loss = Examples(images, self.recipe, net).fixed().errors(net.eval()).mean().item()
        return {"epoch_idx": epoch_idx, "loss": loss, "acc": 1 / (1 + loss)}
