"""The options of `diffknn`, and the defaults that depend on the second opinion."""

from typing import Annotated, Literal

from pydantic import Field

from ...core.options import Listed
from ..nearest import NeighborCount
from ..with_denoiser import DenoiserOptions
from .views import LOOKS

MIN_IMAGES = 20
Auto = Literal["auto"]
Weight = Annotated[float, Field(ge=0)] | Auto
Views = Listed[Literal["rotation", "wrap", "colour"]]
OPINIONS = ("student", "denoiser", "maps", "feature")
# What `auto` means with each of those, as chosen on validation images.
_AUTO = {
    "probe_images": (20_000, 20_000, 50_000, 50_000),
    "probe_epochs": (12, 12, 8, 8),
    "looks": (2, 6, 2, 1),
    "probe_share": (1, 0.3, 0.3, 0.3),
    "distance_weight": (12, 12, 1, 1),
    "content_weight": (0.3, 0.6, 0, 0),
    "texture_weight": (0.8, 0.6, 0.5, 0),
}
DEFAULTS = {name: {k: v[place] for k, v in _AUTO.items()} for place, name in enumerate(OPINIONS)}


class DiffKNNOptions(DenoiserOptions):
    opinion: Literal["auto", "student", "denoiser", "maps", "feature"]
    student: str = Field(min_length=1)
    showings: int = Field(ge=1, le=5)
    timestep: int = Field(ge=0)
    probe_images: Annotated[int, Field(ge=MIN_IMAGES, le=200_000)] | Auto
    probe_epochs: Annotated[int, Field(ge=1, le=1000)] | Auto
    views: Views
    looks: Annotated[int, Field(ge=1, le=len(LOOKS))] | Auto
    K: NeighborCount
    logit_peak: float = Field(gt=0)
    probe_share: Weight
    agreement_weight: float = Field(ge=0)
    distance_weight: Weight
    content_weight: Weight
    texture_weight: Weight
