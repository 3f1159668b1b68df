"""What a training run keeps in its folder."""

from pathlib import Path
from typing import Any

from ..core.destinations import Destination
from ..core.errors import DiffNBError
from ..core.files import Tensors, check_format, read_json, read_tensors
from ..denoisers.saving import ADDON_FILE, CARD_FILE
from ..students import base as students

STATE_FORMAT = 2
STATE_FILE, LOG_FILE, SAMPLES = "training_state.safetensors", "log.csv", "samples"
_DENOISER_FILES = (
    *(CARD_FILE, ADDON_FILE, "model_index.json", "unet/config.json"),
    *("unet/diffusion_pytorch_model.safetensors", "scheduler/scheduler_config.json"),
)
FILES = (
    *(STATE_FILE, LOG_FILE, *_DENOISER_FILES, students.CARD_FILE, students.WEIGHTS_FILE),
    *(f"{students.BACKBONE}/{name}" for name in _DENOISER_FILES),
)
# The settings that format 2 added, at the values that format 1 implies.
FORMAT_1_SETTINGS = {"patch": 1, "scale_shift": False, "prediction": "epsilon"}


def destination(out: Path) -> Destination:
    """Only a run that can be continued is replaced: a finished model may be all that is left."""
    if not (out / STATE_FILE).exists():
        if present := [name for name in FILES if (out / name).exists()]:
            raise DiffNBError(f"training would overwrite {out / present[0]}; choose another --out")
        return Destination(out, "train", FILES)
    grids = [f"{SAMPLES}/{path.name}" for path in out.glob(f"{SAMPLES}/step*.png")]
    return Destination(out, "train", FILES, inherited=[*FILES, *grids])


def read_state(out: Path) -> tuple[Tensors, dict[str, Any]]:
    tensors, notes = read_tensors(out / STATE_FILE)
    check_format(notes, STATE_FORMAT, out / STATE_FILE)
    if notes["format"] == 1:
        notes["recipe"] = FORMAT_1_SETTINGS | notes["recipe"]
    return tensors, {"kind": "denoiser"} | notes


def earlier_settings(out: Path) -> dict[str, Any] | None:
    """The recipe of the run in `out`, so that it continues alike on another kind of machine."""
    if not (out / STATE_FILE).exists():
        return None
    card = read_json(out / CARD_FILE).get("card", {}) if (out / CARD_FILE).exists() else {}
    notes = read_state(out)[1]
    if notes["kind"] != "denoiser":
        raise DiffNBError(f"{out} holds a {notes['kind']}; --config {notes['kind']} continues it")
    steps = notes.get("steps") or card.get("training", {}).get("recipe", {}).get("steps")
    return notes["recipe"] | ({"steps": steps} if steps else {})
