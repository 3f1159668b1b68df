"""The options of `diffnb`, and the defaults that depend on the denoiser."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ...diffusion.samplers import SamplerName
from ...diffusion.schedule import Spacing
from ..with_denoiser import BankOptions, Seeded

Auto = Literal["auto"]
# Each was chosen on validation images; docs/postprocessors.md has the figures.
LOOKUP_DEFAULTS: dict[str, Any] = {"repeats": 64, "closest": 8}
SAMPLING_DEFAULTS: dict[str, Any] = {"repeats": 2, "closest": 0}


class Sampling(Seeded):
    """How neighbours are drawn."""

    neighborhood: Literal["conditional", "knn", "random"]
    timestep: int = Field(ge=1)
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
    space: str = Field(pattern=r"^(image|logits|feature\d*)$")
    power: float = Field(gt=0, le=4)
    normalize: bool
    distance: Literal["l1", "l2"]
    closest: Annotated[int, Field(ge=0, le=256)] | Auto
    lead_power: float = Field(ge=0, le=10)
    lookup: bool
    components: int = Field(ge=1, le=768)

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        return self.replace(**{k: v for k, v in defaults.items() if getattr(self, k) == "auto"})
