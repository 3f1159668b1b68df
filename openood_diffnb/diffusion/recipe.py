"""The settings of a training run, and the untrained denoiser that they describe."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator

from ..config import CONFIGS, Listed, Options, read_config, section
from ..errors import DiffNBError
from .addon import add_label_table, attach
from .denoiser import Card, Denoiser, Precision
from .loading import default_scheduler, read_denoiser

DEFAULT_IMAGE_SIZE = 32


Numbers = Listed[Annotated[int, Field(ge=0, le=100_000)]]
Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(Options):
    """`configs/denoisers/diffnb_paper.yml` explains each setting."""

    conditional: bool
    pretrained: str
    addon: Literal["none", "head", "lowrank"]
    addon_size: int = Field(ge=1, le=1024)
    image_size: int = Field(ge=0, le=1024)
    widths: Numbers = Field(min_length=1, max_length=8)
    layers_per_block: int = Field(ge=1, le=8)
    attention_levels: Numbers
    patch: int = Field(ge=1, le=16)
    scale_shift: bool
    prediction: Literal["epsilon", "v_prediction"]
    dropout: Share
    flip: bool
    label_dropout: Share
    balanced: bool
    one_class: int = Field(ge=-1)
    held_out: Numbers
    focus_timestep: int = Field(ge=1)
    focus_share: Share
    steps: int = Field(ge=1, le=10**8)
    minutes: float = Field(ge=0)
    batch_size: int = Field(ge=1, le=65536)
    lr: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    warmup: int = Field(ge=0)
    cosine: bool
    clip: float = Field(gt=0)
    ema: Share
    precision: Literal["auto"] | Precision
    compile: bool
    seed: int = Field(ge=0, lt=2**32)
    validate_every: int = Field(ge=1)
    validation_images: int = Field(ge=1, le=100_000)
    grid_images: int = Field(ge=0, le=1024)
    keep_best: bool

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.addon != "none" and (self.pretrained == "none" or not self.conditional):
            raise ValueError("an add-on needs `pretrained` to name a UNet, and conditional=true")
        if any(width % 8 or not 8 <= width <= 4096 for width in self.widths):
            raise ValueError("widths must be multiples of 8, up to 4096")
        return self

    def identity(self) -> dict[str, Any]:
        """The settings that a resumed run must share with the one that it continues."""
        free = {"steps", "minutes", "precision", "compile", "validate_every", "grid_images"}
        return self.model_dump(exclude=free)


def load_recipe(
    configs: Iterable[str | Path] = (), overrides: Mapping[str, Any] | None = None
) -> Recipe:
    """The paper's recipe, then each config (a file or a packaged name), then `overrides`."""
    values: dict[str, Any] = {}
    files: dict[str, Path] = {}
    for config in ("diffnb_paper", *configs):
        packaged = CONFIGS / "denoisers" / f"{config}.yml"
        path = packaged if packaged.is_file() else Path(config)
        trainer = section(read_config(path), "trainer", path)
        if "trainer_args" not in trainer:
            raise DiffNBError(f"{path} has no `trainer: trainer_args:` section")
        given = section(trainer, "trainer_args", path)
        values |= given
        files |= dict.fromkeys(given, path)
    files = {key: path for key, path in files.items() if key not in (overrides or {})}
    return Recipe.parse({**values, **(overrides or {})}, "training recipe", files)


def build_denoiser(recipe: Recipe, data_classes: int, data_size: int | None) -> Denoiser:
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
        patch=recipe.patch if recipe.pretrained == "none" else 1,
        training={"recipe": recipe.model_dump()},
    )
    head = None
    if recipe.pretrained == "none":
        size = recipe.image_size or data_size or DEFAULT_IMAGE_SIZE
        unet, scheduler = _new_unet(recipe, size, classes), default_scheduler(recipe.prediction)
    else:
        base = read_denoiser(recipe.pretrained)
        unet, scheduler = base.unet, base.scheduler
        if base.label_count or unet.class_embedding is not None:
            raise DiffNBError(f"pretrained must be unconditional, and {base.source} has classes")
        if (size := recipe.image_size or data_size or base.shape[1]) != base.shape[1]:
            raise DiffNBError(
                f"{base.source} takes {base.shape[1]}-pixel images, not {size}; "
                f"--set image_size={base.shape[1]} resizes them"
            )
        if recipe.addon != "none":
            head = attach(unet, recipe.addon, classes, recipe.addon_size)
        elif classes:
            add_label_table(unet, classes)
    return Denoiser(unet, scheduler, card, "in training", head)


def _new_unet(recipe: Recipe, size: int, classes: int) -> Any:
    from diffusers import UNet2DModel

    levels = len(recipe.widths)
    if size % (stride := recipe.patch * 2 ** (levels - 1)):
        raise DiffNBError(f"these widths and patch need an image_size divisible by {stride}")
    prefixes = ["Attn" * (level in recipe.attention_levels) for level in range(levels)]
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
        norm_num_groups=8 if any(width % 128 for width in recipe.widths) else 32,
        dropout=recipe.dropout,
        num_class_embeds=classes + 1 if classes else None,
    )
    return unet
