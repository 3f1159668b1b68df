"""A denoiser's folder: a diffusers pipeline, an add-on to one, both, or a pair of such folders."""

from pathlib import Path
from typing import Literal

from ..core.files import read_manifest, write_manifest
from ..core.options import Options
from ..networks import Card

DENOISER_FORMAT = 2
CARD_FILE, ADDON_FILE = "denoiser.json", "addon.safetensors"


class Addon(Options):
    kind: Literal["head", "lowrank"]
    size: int
    base: str | None  # None if the base is in the same folder
    base_weights: str = ""


class Manifest(Options):
    """The content of `denoiser.json`."""

    format: int = DENOISER_FORMAT
    card: Card
    addon: Addon | None = None
    pair: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / CARD_FILE
        return cls.parse(read_manifest(path, DENOISER_FORMAT), str(path))

    def write(self, folder: Path) -> None:
        write_manifest(folder / CARD_FILE, self.model_dump())
