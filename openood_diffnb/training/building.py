"""The untrained denoiser that a recipe describes."""

from collections.abc import Sequence
from typing import Any

import torch

from ..core.errors import DiffNBError
from ..denoisers.addon import add_label_table, attach
from ..denoisers.loading import read_unet
from ..denoisers.pipelines import linear_scheduler
from ..denoisers.unet import UNetDenoiser
from ..networks import Card
from .recipe import DEFAULT_IMAGE_SIZE, Recipe

SOURCE = "in training"


def build_denoiser(
    recipe: Recipe, data_classes: int, data_size: int | None, seen: Sequence[str] = ()
) -> UNetDenoiser:
    """The model before training. Only the parameters that are to be trained require gradients."""
    torch.manual_seed(recipe.seed)
    if outside := [c for c in (recipe.one_class, *recipe.held_out) if c >= data_classes]:
        raise DiffNBError(f"there is no class {outside[0]}: the data has {data_classes} classes")
    binary = recipe.one_class >= 0
    classes = (2 if binary else data_classes) if recipe.conditional else 0
    card = Card(
        classes=classes,
        no_class_trained=not classes or recipe.label_dropout > 0 or recipe.addon == "head",
        outlier_data=binary and recipe.conditional,
        patch=recipe.patch,
        seen=list(seen),
        training={"recipe": recipe.model_dump()},
    )
    if recipe.pretrained == "none":
        unet = _new_unet(recipe, recipe.image_size or data_size or DEFAULT_IMAGE_SIZE, classes)
        return UNetDenoiser(unet, linear_scheduler(recipe.prediction), card, SOURCE)
    base = read_unet(recipe.pretrained)
    labelled = base.unet.class_embedding is not None
    if labelled and (recipe.addon != "none" or base.label_count != classes + 1):
        raise DiffNBError(
            f"pretrained must be unconditional, or to be trained on whole with its own classes, "
            f"and {base.source} has {base.label_count} labels"
        )
    if (size := recipe.image_size or data_size or base.shape[1]) != base.shape[1]:
        raise DiffNBError(
            f"{base.source} takes {base.shape[1]}-pixel images, not {size}; "
            f"--set image_size={base.shape[1]} resizes them"
        )
    card = card.descended_from(base.card).replace(patch=base.card.patch)
    if recipe.addon != "none":
        return attach(recipe.addon, recipe.addon_size, base.unet, base.scheduler, card, SOURCE)
    if classes and not labelled:
        add_label_table(base.unet, classes)
    return UNetDenoiser(base.unet, base.scheduler, card, SOURCE)


def _new_unet(recipe: Recipe, size: int, classes: int) -> Any:
    from diffusers import UNet2DModel

    levels = len(recipe.widths)
    if size % (stride := recipe.patch * 2 ** (levels - 1)):
        raise DiffNBError(f"these widths and patch need an image_size divisible by {stride}")
    prefixes = ["Attn" * (level in recipe.attention_levels) for level in range(levels)]
    groups = 8 if any(width % 128 for width in recipe.widths) else 32
    unet = UNet2DModel(
        sample_size=size // recipe.patch,
        in_channels=3 * recipe.patch**2,
        out_channels=3 * recipe.patch**2,
        resnet_time_scale_shift="scale_shift" if recipe.scale_shift else "default",
        block_out_channels=recipe.widths,
        layers_per_block=recipe.layers_per_block,
        down_block_types=[f"{prefix}DownBlock2D" for prefix in prefixes],
        up_block_types=[f"{prefix}UpBlock2D" for prefix in reversed(prefixes)],
        attention_head_dim=None,
        norm_num_groups=groups,
        # With scale_shift the middle attention gets no norm unless asked, and training diverges.
        attn_norm_num_groups=groups,
        dropout=recipe.dropout,
        num_class_embeds=classes + 1 if classes else None,
    )
    return unet
