"""A denoiser's folder: a diffusers pipeline, an add-on to one, both, or a pair of such folders."""

from typing import Literal

from ..core.options import Options
from ..networks import NetworkManifest

DENOISER_FORMAT = 2
CARD_FILE, ADDON_FILE = "denoiser.json", "addon.safetensors"


class Addon(Options):
    kind: Literal["head", "lowrank"]
    size: int
    base: str | None  # None if the base is in the same folder
    base_weights: str = ""


class Manifest(NetworkManifest):
    file = CARD_FILE
    format: int = DENOISER_FORMAT
    addon: Addon | None = None
    pair: bool = False
