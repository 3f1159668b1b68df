"""The settings of a training run."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from ..core.config import CONFIGS, read_config, section
from ..core.errors import DiffNBError, suggestion
from ..core.execution import PrecisionOption
from ..core.options import Listed, Options

RECIPES = CONFIGS / "denoisers"
TRAINER_KEYS = ("name", "trainer_args")
DEFAULT_IMAGE_SIZE = 32
MAX_DEFAULT_SIZE = 64  # the paper's UNet attends at half the image's size, too costly above this
CPU_EPOCHS, MIN_CPU_STEPS = 25, 2000

Numbers = Listed[Annotated[int, Field(ge=0, le=100_000)]]
Share = Annotated[float, Field(ge=0, le=1)]


class Optimisation(Options):
    """What every kind of recipe has."""

    flip: bool
    steps: int = Field(ge=1, le=10**8)
    minutes: float = Field(ge=0)
    batch_size: int = Field(ge=1, le=65536)
    lr: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    warmup: int = Field(ge=0)
    cosine: bool
    clip: float = Field(gt=0)
    ema: Share
    precision: PrecisionOption
    compile: bool
    seed: int = Field(ge=0, lt=2**32)
    validate_every: int = Field(ge=1)
    validation_images: int = Field(ge=1, le=100_000)
    keep_best: bool

    def identity(self) -> dict[str, Any]:
        """The settings that a resumed run must share with the one that it continues."""
        free = {"steps", "minutes", "precision", "compile", "validate_every", "grid_images"}
        return self.model_dump(exclude=free)


class Recipe(Optimisation):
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
    label_dropout: Share
    balanced: bool
    one_class: int = Field(ge=-1)
    held_out: Numbers
    focus_timestep: int = Field(ge=1)
    focus_share: Share
    grid_images: int = Field(ge=0, le=1024)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.addon != "none" and (self.pretrained == "none" or not self.conditional):
            raise ValueError("an add-on needs `pretrained` to name a UNet, and conditional=true")
        if any(width % 8 or not 8 <= width <= 4096 for width in self.widths):
            raise ValueError("widths must be multiples of 8, up to 4096")
        return self


class ObserverRecipe(Optimisation):
    """How the examples of a teacher or a student are varied."""

    shift: Share
    zoomed: Share
    recoloured: Share
    jitter: Share
    erased: Share
    mixed: Share
    batch_size: int = Field(ge=4, le=65536)


class TeacherRecipe(ObserverRecipe):
    """`configs/denoisers/teacher.yml` explains each setting."""

    pretrained: str = Field(min_length=1)
    timestep: int = Field(ge=0)
    frozen_levels: int = Field(ge=0, le=8)


class StudentRecipe(ObserverRecipe):
    """`configs/denoisers/student.yml` explains each setting."""

    teacher: str = Field(min_length=1)
    pretrained: str = Field(min_length=1)
    image_size: int = Field(ge=0, le=1024)
    widths: Listed[Annotated[int, Field(ge=8, le=4096)]] = Field(min_length=2, max_length=8)
    blocks: Listed[Annotated[int, Field(ge=0, le=64)]]
    label_weight: float = Field(ge=0)
    temperature: float = Field(gt=0)
    hidden_weight: float = Field(ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.blocks) != len(self.widths):
            raise ValueError("blocks needs one number for each of the widths")
        return self


# By `trainer: name:`, which is also the name of the packaged recipe that has the defaults.
OBSERVER_RECIPES: dict[str, type[ObserverRecipe]] = {
    "teacher": TeacherRecipe,
    "student": StudentRecipe,
}


class _RecipeFile(NamedTuple):
    values: dict[str, Any]
    path: Path
    kind: str


def _read_recipe(config: str | Path) -> _RecipeFile:
    packaged = RECIPES / f"{config}.yml"
    path = packaged if packaged.is_file() else Path(config)
    if not path.exists():
        names = sorted(each.stem for each in RECIPES.glob("*.yml"))
        raise DiffNBError(f"{config} is neither a file nor a recipe {suggestion(config, names)}")
    trainer = section(read_config(path), "trainer", path)
    if unknown := [key for key in trainer if key not in TRAINER_KEYS]:
        raise DiffNBError(
            f"{path}: unknown key `{unknown[0]}` {suggestion(unknown[0], TRAINER_KEYS)}"
        )
    if "trainer_args" not in trainer:
        raise DiffNBError(f"{path} has no `trainer: trainer_args:` section")
    return _RecipeFile(section(trainer, "trainer_args", path), path, str(trainer.get("name")))


def _merge(
    configs: Iterable[str | Path], overrides: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Path]]:
    """The values, and the file that gave each."""
    values: dict[str, Any] = {}
    files: dict[str, Path] = {}
    for given, path, _ in map(_read_recipe, configs):
        values |= given
        files |= dict.fromkeys(given, path)
    return {**values, **overrides}, {k: path for k, path in files.items() if k not in overrides}


def observer_kind(configs: Iterable[str | Path]) -> str | None:
    """`teacher` or `student`, if that is what the recipes train."""
    kinds = {_read_recipe(config).kind for config in configs} & {"denoiser", *OBSERVER_RECIPES}
    if len(kinds) > 1:
        raise DiffNBError(f"these recipes train different things: {' and '.join(sorted(kinds))}")
    return next(iter(kinds - {"denoiser"}), None)


def load_recipe(
    configs: Iterable[str | Path] = (),
    overrides: Mapping[str, Any] | None = None,
    fallback: Mapping[str, Any] | None = None,
) -> Recipe:
    """The paper's recipe, then each config (a file or a packaged name), then `overrides`.

    If none of them describes a network, `fallback` comes after the paper's recipe.
    """
    values, files = _merge(configs, overrides or {})
    if values.keys().isdisjoint({"widths", "pretrained"}):
        values = {**(fallback or {}), **values}
    return Recipe.parse(_read_recipe("diffnb_paper").values | values, "training recipe", files)


def load_observer_recipe(
    kind: str, configs: Iterable[str | Path], overrides: Mapping[str, Any]
) -> ObserverRecipe:
    values, files = _merge([kind, *configs], overrides)
    return OBSERVER_RECIPES[kind].parse(values, f"the {kind}'s recipe", files)


def cpu_settings(size: int | None, images: int) -> dict[str, Any]:
    """What a CPU can finish: `small` for tiny images, and else `guide` at 32 pixels."""
    if size is not None and size < DEFAULT_IMAGE_SIZE:
        return _read_recipe("small").values
    guide = _read_recipe("guide").values
    steps = min(guide["steps"], max(MIN_CPU_STEPS, CPU_EPOCHS * images // guide["batch_size"]))
    return guide | {"steps": steps, "image_size": DEFAULT_IMAGE_SIZE}
