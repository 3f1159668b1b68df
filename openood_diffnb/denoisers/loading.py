"""From what the `denoiser` option says to a denoiser."""

import os
import re
from pathlib import Path

import torch

from ..core.errors import DiffNBError, suggestion
from ..core.execution import Execution, PrecisionOption, pick_device
from ..core.files import read_tensors
from ..core.hashing import digest
from ..networks import Card
from .addon import attach, merge_low_rank, trainable
from .base import Denoiser
from .catalogue import WEIGHTS, Entry, catalogue
from .exact import EXACT
from .original import convert_original
from .pair import GuidedPair
from .pipelines import linear_scheduler, read_foreign_pipeline, read_pipeline
from .saving import ADDON_FILE, CARD_FILE, Addon, Manifest
from .unet import UNetDenoiser


def load_denoiser(
    source: str | os.PathLike[str],
    device: torch.device | None = None,
    precision: PrecisionOption = "fp32",
    compile: bool = False,
    batch_size: int | None = None,
) -> Denoiser:
    """Load a denoiser by name, folder or checkpoint, or a `BASE+GUIDE` pair, for inference."""
    execution = Execution(device or pick_device(), precision, compile, batch_size)
    return read_denoiser(os.fspath(source)).prepare(execution)


def read_denoiser(source: str) -> Denoiser:
    path, entry = Path(source).expanduser(), catalogue().get(source, Entry())
    if path.is_file():  # the authors' configs all use the linear schedule
        return UNetDenoiser(convert_original(path), linear_scheduler(), Card(), source)
    if path.is_dir():
        return _read_folder(path, source)
    if source == EXACT:
        raise DiffNBError(f"`{EXACT}` is made of training images, so only a postprocessor has it")
    base, plus, guide = (entry.stands_for or source).partition("+")
    if plus:
        return GuidedPair(read_denoiser(base), read_denoiser(guide), source)
    if source in catalogue() and (WEIGHTS / source).is_dir():
        return _read_folder(WEIGHTS / source, source)
    return _read_folder(_download(source, entry.revision), source)


def read_unet(source: str) -> UNetDenoiser:
    """A denoiser that is one UNet and nothing more."""
    if type(denoiser := read_denoiser(source)) is not UNetDenoiser:
        raise DiffNBError(f"this needs a single UNet, and {source} is more")
    return denoiser


def weights_digest(denoiser: UNetDenoiser) -> str:
    """Unlike `fingerprint`, this does not change when diffusers gains a setting."""
    return digest(denoiser.unet.state_dict())


def _read_folder(folder: Path, source: str) -> Denoiser:
    if not (folder / CARD_FILE).exists():
        denoiser = UNetDenoiser(*read_foreign_pipeline(folder), Card(), source)
        weights = weights_digest(denoiser)  # recognises a copy of a public model too
        known = [e for name, e in catalogue().items() if name == source or weights in e.weights]
        denoiser.card = Card(seen=[name for entry in known for name in entry.seen])
        return denoiser
    manifest = Manifest.read(folder)
    if manifest.pair:
        base, guide = (_read_folder(folder / part, part) for part in ("base", "guide"))
        return GuidedPair(base, guide, source)
    card = manifest.card
    if (start := card.training.get("recipe", {}).get("pretrained")) in catalogue():
        card = card.replace(seen=sorted({*card.seen, *catalogue()[start].seen}))
    if manifest.addon is None:
        return UNetDenoiser(*read_pipeline(folder), card, source)
    return _read_addon(folder, manifest.addon, card, source)


def _read_addon(folder: Path, addon: Addon, card: Card, source: str) -> Denoiser:
    if addon.base is None:
        unet, scheduler = read_pipeline(folder)
    elif weights_digest(base := read_unet(addon.base)) == addon.base_weights:
        unet, scheduler = base.unet, base.scheduler
    else:
        raise DiffNBError(f"{addon.base} has changed since the add-on {folder} was trained")
    denoiser = attach(addon.kind, addon.size, unet, scheduler, card, source)
    weights = read_tensors(folder / ADDON_FILE)[0]
    if weights.keys() != trainable(denoiser).keys():
        raise DiffNBError(f"{folder / ADDON_FILE} does not match its base model")
    denoiser.load_state_dict(weights, strict=False)
    merge_low_rank(unet)
    return denoiser


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or Path(name).parent.is_dir():
        raise DiffNBError(
            f"the denoiser {name} is neither a folder, a file nor a hub name "
            + suggestion(name, ["auto", EXACT, *catalogue()])
        )

    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))

    try:
        folder = fetch("*.json", "*diffusion_pytorch_model*.safetensors", f"*{ADDON_FILE}")
        return folder if any(folder.rglob("*.safetensors")) else fetch("*diffusion_pytorch_model*")
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise DiffNBError(
            f"the denoiser {name} is not a folder, and the hub did not supply it: {error}"
        ) from error
