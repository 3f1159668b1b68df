"""Finding, reading and writing denoisers.

A denoiser folder is a diffusers pipeline (`unet/`, `scheduler/`), an add-on to one
(`addon.safetensors`), or both. `denoiser.json` says what we know about it.
"""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..errors import DiffNBError
from ..hashing import digest
from ..runtime import pick_device
from ..storage import Tensors, atomic, prefixed, read_json, read_tensors, write_json, write_tensors
from .addon import attach, merge_low_rank
from .denoiser import Card, Denoiser, Precision
from .original import convert_original

DENOISER_FORMAT = 1
CARD_FILE, ADDON_FILE = "denoiser.json", "addon.safetensors"
PUBLIC_CIFAR10 = "google/ddpm-cifar10-32"
PINNED_REVISIONS = {PUBLIC_CIFAR10: "267b167dc01f0e4e61923ea244e8b988f84deb80"}


def load_denoiser(
    source: str | os.PathLike[str],
    device: torch.device | None = None,
    precision: Precision = "fp32",
    compile: bool = False,
) -> Denoiser:
    """Load a hub model, a folder, or a checkpoint of the DiffNB authors, ready for inference."""
    denoiser = read_denoiser(os.fspath(source))
    return denoiser.freeze(device or pick_device(), precision, compile)


def read_denoiser(source: str) -> Denoiser:
    path = Path(source).expanduser()
    if path.is_file():
        return Denoiser(convert_original(path), default_scheduler(), Card(), source)
    folder = path if path.is_dir() else _download(source)
    if not (folder / CARD_FILE).exists():
        return Denoiser(*_read_pipeline(folder), Card(), source)
    manifest = read_json(folder / CARD_FILE, DENOISER_FORMAT)
    card, addon = Card(**manifest["card"]), manifest["addon"]
    if addon is None:
        return Denoiser(*_read_pipeline(folder), card, source)
    unet, scheduler = _read_base(folder, addon)
    head = attach(unet, addon["kind"], card.classes or 0, addon["size"])
    denoiser = Denoiser(unet, scheduler, card, source, head)
    weights = read_tensors(folder / ADDON_FILE)[0]
    if weights.keys() != trainable(denoiser).keys():
        raise DiffNBError(f"{folder / ADDON_FILE} does not match its base model")
    denoiser.load_state_dict(weights, strict=False)
    merge_low_rank(unet)
    return denoiser


def _read_base(folder: Path, addon: dict[str, Any]) -> tuple[Any, Any]:
    if addon["base"] is None:
        return _read_pipeline(folder)
    base = read_denoiser(addon["base"])
    if digest_of_weights(base) != addon["base_weights"]:
        raise DiffNBError(f"{addon['base']} has changed since the add-on {folder} was trained")
    return base.unet, base.scheduler


def digest_of_weights(denoiser: Denoiser) -> str:
    """Unlike `fingerprint`, this does not change when diffusers gains a setting."""
    return digest(denoiser.unet.state_dict())


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or Path(name).parent.is_dir():
        raise DiffNBError(f"the denoiser {name} is neither a folder, a file nor a hub name")
    wanted = ["*.json", "*diffusion_pytorch_model.safetensors", ADDON_FILE]
    try:
        return Path(
            snapshot_download(name, revision=PINNED_REVISIONS.get(name), allow_patterns=wanted)
        )
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise DiffNBError(
            f"the denoiser {name} is not a folder, and the hub did not supply it: {error}"
        ) from error


def default_scheduler(prediction: str = "epsilon") -> Any:
    """T = 1000, with beta linear from 1e-4 to 0.02."""
    from diffusers import DDPMScheduler

    return DDPMScheduler(prediction_type=prediction)


def _read_pipeline(folder: Path) -> tuple[Any, Any]:
    from diffusers import DDPMScheduler, UNet2DModel

    unet_folder = folder / "unet" if (folder / "unet").is_dir() else folder
    places = (folder / "scheduler", folder, folder.parent / "scheduler")
    schedules = [place for place in places if (place / "scheduler_config.json").exists()]
    try:
        if (kind := UNet2DModel.load_config(unet_folder).get("_class_name")) != "UNet2DModel":
            raise ValueError(f"it is a {kind}")
        unet = UNet2DModel.from_pretrained(unet_folder, use_safetensors=True)
        unet.register_to_config(_name_or_path="")  # or a saved copy would name this folder
        if not schedules:
            return unet, default_scheduler()
        return unet, DDPMScheduler.from_pretrained(schedules[0])
    except (OSError, ValueError, NotImplementedError) as error:
        raise DiffNBError(
            f"{folder} is not a diffusers UNet2DModel with safetensors weights: {error}"
        ) from error


def trainable(denoiser: Denoiser) -> Tensors:
    return {name: weight for name, weight in denoiser.named_parameters() if weight.requires_grad}


def save_denoiser(denoiser: Denoiser, folder: Path, addon: dict[str, Any] | None = None) -> None:
    """Write a self-contained denoiser, or with `addon` only the weights that it adds to a base."""
    import diffusers

    if addon is not None:
        write_tensors(folder / ADDON_FILE, {k: v.half() for k, v in trainable(denoiser).items()})
    else:
        for name, part in (("unet", denoiser.unet), ("scheduler", denoiser.scheduler)):
            with atomic(folder / name) as scratch:
                part.save_pretrained(scratch)
        index = {
            "_class_name": "DDPMPipeline",
            "_diffusers_version": diffusers.__version__,
            "unet": ["diffusers", "UNet2DModel"],
            "scheduler": ["diffusers", "DDPMScheduler"],
        }
        write_json(folder / "model_index.json", index)
        if denoiser.head is not None:
            addon = {"kind": "head", "size": denoiser.head.width, "base": None}
            write_tensors(folder / ADDON_FILE, prefixed("head", denoiser.head.state_dict()))
    manifest = {"format": DENOISER_FORMAT, "card": asdict(denoiser.card), "addon": addon}
    write_json(folder / CARD_FILE, manifest)
