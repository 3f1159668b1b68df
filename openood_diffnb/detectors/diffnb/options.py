"""The options of `diffnb`, and the defaults that depend on the denoiser."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...diffusion.samplers import SamplerName
from ...diffusion.schedule import Spacing
from ..with_denoiser import BankOptions, Seeded

Auto = Literal["auto"]
# What `auto` means for neighbours that are looked up, and for those that a sampler draws. Both
# were chosen on validation images.
_AUTO = {
    "repeats": (64, 2),
    "space": ("feature", "logits"),
    "power": (0.5, 1),
    "distance": ("l2", "l1"),
    "closest": (8, 0),
    "lead_power": (0.5, 2),
}
LOOKUP_DEFAULTS, SAMPLING_DEFAULTS = ({k: v[side] for k, v in _AUTO.items()} for side in (0, 1))
# A class can be restored from more noise than an image can without one.
CONDITIONAL_TIMESTEP, UNCONDITIONAL_TIMESTEP = 500, 300


class Sampling(Seeded):
    """How neighbours are drawn."""

    neighborhood: Literal["conditional", "knn", "random"]
    timestep: Annotated[int, Field(ge=1)] | Auto
    steps: int = Field(ge=1, le=1000)
    sampler: SamplerName
    spacing: Spacing
    guidance: float = Field(ge=0, le=100)
    guided_share: float = Field(ge=0, le=1)
    clip: bool
    repeats: Annotated[int, Field(ge=1, le=256)] | Auto
    antithetic: bool
    inversion_steps: int = Field(ge=1, le=1000)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sampler == "pndm" and self.spacing != "uniform":
            raise ValueError("the pndm sampler needs spacing=uniform")
        return self


class DiffNBOptions(Sampling, BankOptions):
    space: str = Field(pattern=r"^(auto|image|logits|feature\d*)$")
    power: Annotated[float, Field(gt=0, le=4)] | Auto
    normalize: bool
    distance: Literal["l1", "l2", "auto"]
    closest: Annotated[int, Field(ge=0, le=256)] | Auto
    lead_power: Annotated[float, Field(ge=0, le=10)] | Auto
    lookup: bool
    components: int = Field(ge=1, le=768)
