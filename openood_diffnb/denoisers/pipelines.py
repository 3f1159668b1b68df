"""Reading and writing diffusers' folders. What their makers did not save is not assumed."""

from pathlib import Path
from typing import Any

from ..core.errors import DiffNBError
from ..core.files import apply_umask, read_json, write_json

SCHEDULE_FILE = "scheduler_config.json"
# These differ only in how they sample: each describes a model trained on DDPM's discrete process.
DISCRETE_SCHEDULERS = {
    *("DDPM", "DDIM", "PNDM", "DDPMParallel", "DDIMParallel", "DDIMInverse", "RePaint"),
    *("DPMSolverMultistep", "DPMSolverSinglestep", "DPMSolverSDE", "DEISMultistep", "SASolver"),
    *("UniPCMultistep", "EulerDiscrete", "EulerAncestralDiscrete", "HeunDiscrete", "LMSDiscrete"),
    *("KDPM2Discrete", "KDPM2AncestralDiscrete"),
}
PROCESS_KEYS = (
    *("num_train_timesteps", "beta_start", "beta_end", "beta_schedule", "trained_betas"),
    *("prediction_type", "rescale_betas_zero_snr"),
)
TARGETS = ("epsilon", "v_prediction", "sample")
AUTOENCODERS = ("vae", "vqvae", "movq")
WEIGHT_FILES = "diffusion_pytorch_model*"


def linear_scheduler(prediction: str = "epsilon") -> Any:
    """T = 1000, with beta linear from 1e-4 to 0.02."""
    from diffusers import DDPMScheduler

    return DDPMScheduler(prediction_type=prediction)


def write_pipeline(unet: Any, scheduler: Any, folder: Path) -> None:
    import diffusers

    unet.save_pretrained(folder / "unet")
    scheduler.save_pretrained(folder / "scheduler")
    for weights in folder.glob("unet/*.safetensors"):
        apply_umask(weights)
    index = {
        "_class_name": "DDPMPipeline",
        "_diffusers_version": diffusers.__version__,
        "unet": ["diffusers", "UNet2DModel"],
        "scheduler": ["diffusers", "DDPMScheduler"],
    }
    write_json(folder / "model_index.json", index)


def read_pipeline(folder: Path) -> tuple[Any, Any]:
    """The UNet and the scheduler that `write_pipeline` wrote."""
    return _read_unet(folder / "unet"), _read_scheduler(folder / "scheduler" / SCHEDULE_FILE)


def read_foreign_pipeline(folder: Path) -> tuple[Any, Any]:
    """From a pipeline, one of its parts, or a `checkpoint-N` of diffusers' training scripts."""
    folder = folder.resolve()
    parts = (folder / "unet_ema", folder / "unet")  # the scripts publish the averaged weights
    unet_folder = next((part for part in parts if part.is_dir()), folder)
    roots = [unet_folder]
    if unet_folder.name in ("unet", "unet_ema") or (folder.parent / "model_index.json").exists():
        roots.append(unet_folder.parent)
    if roots[-1].name.startswith("checkpoint-"):
        roots.append(roots[-1].parent)
    for root in roots:
        _refuse_latents(root)
    unet = _read_unet(unet_folder)
    _refuse_other_conditions(unet.config, unet_folder)
    places = (root / part / SCHEDULE_FILE for root in roots for part in ("scheduler", ""))
    if (schedule := next((place for place in places if place.is_file()), None)) is None:
        raise DiffNBError(
            f"{folder} does not say which noise schedule it was trained with. Save the scheduler "
            f"that you trained it with: scheduler.save_pretrained({str(folder / 'scheduler')!r})"
        )
    return unet, _read_scheduler(schedule)


def _refuse_latents(root: Path) -> None:
    index = read_json(root / "model_index.json") if (root / "model_index.json").exists() else {}
    for part in AUTOENCODERS:
        if (root / part).is_dir() or (isinstance(index, dict) and any(index.get(part) or ())):
            raise DiffNBError(f"{root} has a {part}, so its UNet denoises latents and not pixels")


def _refuse_other_conditions(config: Any, folder: Path) -> None:
    if config.class_embed_type is not None:
        raise DiffNBError(
            f"{folder} has class_embed_type={config.class_embed_type}, which does not say what "
            "its classes are; only a table of `num_class_embeds` labels does"
        )
    if config.time_embedding_type == "fourier":
        raise DiffNBError(f"{folder} takes noise levels (time_embedding_type=fourier), not steps")


def _read_unet(folder: Path) -> Any:
    from diffusers import UNet2DModel

    names = [path.name for path in folder.glob(WEIGHT_FILES)]
    safe = [name for name in names if ".safetensors" in name]
    variant = "fp16" if names and all(".fp16" in name for name in safe or names) else None
    try:
        if (kind := UNet2DModel.load_config(folder).get("_class_name")) != "UNet2DModel":
            raise ValueError(f"it is a {kind}")
        # diffusers reads a .bin file with `weights_only`.
        unet, found = UNet2DModel.from_pretrained(
            folder, use_safetensors=bool(safe), variant=variant, output_loading_info=True
        )
        if wrong := [*found["missing_keys"], *found["unexpected_keys"]]:
            raise ValueError(f"its weights and its config.json disagree on {wrong[0]}")
    except (OSError, ValueError, RuntimeError, NotImplementedError) as error:
        raise DiffNBError(f"{folder} is not a usable diffusers UNet2DModel: {error}") from error
    unet.register_to_config(_name_or_path="")  # or a saved copy would name this folder
    return unet.float()


def _read_scheduler(path: Path) -> Any:
    from diffusers import DDPMScheduler

    config = read_json(path)
    kind = config.get("_class_name") if isinstance(config, dict) else None
    if str(kind).removesuffix("Scheduler") not in DISCRETE_SCHEDULERS:
        raise DiffNBError(f"{path}: a {kind} does not describe DDPM's discrete noise process")
    if config.get("use_flow_sigmas") or config.get("timestep_type") == "continuous":
        raise DiffNBError(f"{path} describes a flow or continuous-time model, not a DDPM")
    if config.get("predict_epsilon") is False:  # the spelling before diffusers 0.9
        config["prediction_type"] = "sample"
    if (target := config.get("prediction_type", "epsilon")) not in TARGETS:
        raise DiffNBError(f"{path}: prediction_type={target} is none of {', '.join(TARGETS)}")
    if config.get("trained_betas") is None and "beta_schedule" not in config:
        raise DiffNBError(f"{path} has neither `beta_schedule` nor `trained_betas`")
    try:
        return DDPMScheduler(**{key: config[key] for key in PROCESS_KEYS if key in config})
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DiffNBError(f"{path}: {error}") from error
