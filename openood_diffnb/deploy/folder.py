"""A saved detector: JSON, ONNX and safetensors files that refer to nothing outside their folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import __version__
from ..decoding import Crop
from ..detectors.base import Detector, InDistribution
from ..detectors.registry import Setup
from ..detectors.with_denoiser import DiffusionDetector
from ..diffusion.loading import save_denoiser
from ..errors import DiffNBError
from ..runtime import pick_device
from ..storage import (
    Tensors,
    atomic,
    prefixed,
    read_json,
    read_tensors,
    under,
    write_json,
    write_tensors,
)
from .portable import OnnxClassifier

DETECTOR_FORMAT = 1
MANIFEST, GRAPH, STATE, DENOISER = (
    "detector.json",
    "classifier.onnx",
    "state.safetensors",
    "denoiser",
)


def check_destination(path: Path) -> None:
    """A detector replaces an earlier detector as a whole, and nothing else."""
    ours = {MANIFEST, GRAPH, STATE, DENOISER, ".DS_Store"} if (path / MANIFEST).exists() else set()
    if path.is_file() or any(entry.name not in ours for entry in path.glob("*")):
        raise DiffNBError(f"{path} holds other files than a detector's; choose another folder")


def write(
    path: Path,
    method: str,
    detector: Detector[Any],
    crop: Crop,
    calibration: np.ndarray | None,
    class_names: list[str],
    gallery: Tensors,
) -> None:
    check_destination(path)
    assert isinstance(detector.classifier, OnnxClassifier)
    tensors = prefixed("state", detector.state) | prefixed("gallery", gallery)
    if calibration is not None:
        tensors["calibration"] = torch.from_numpy(calibration)
    manifest = {
        "format": DETECTOR_FORMAT,
        "written_by": __version__,
        "postprocessor": method,
        "options": detector.options.model_dump(exclude={"denoiser", "precision", "compile"}),
        "crop": vars(crop),
        "class_names": class_names,
        "calibration_images": 0 if calibration is None else len(calibration),
    }
    with atomic(path) as scratch:
        write_json(scratch / MANIFEST, manifest)
        write_tensors(scratch / STATE, tensors)
        (scratch / GRAPH).write_bytes(detector.classifier.graph)
        if isinstance(detector, DiffusionDetector):
            save_denoiser(detector.denoiser, scratch / DENOISER)


def read(path: Path) -> dict[str, Any]:
    """The arguments of `write`."""
    if not (path / MANIFEST).is_file():
        raise DiffNBError(f"{path} is not a saved detector: it has no {MANIFEST}")
    manifest = read_json(path / MANIFEST, DETECTOR_FORMAT)
    if not (path / GRAPH).is_file():
        raise DiffNBError(f"the detector {path} is incomplete: it has no {GRAPH}")
    crop, setup = Crop(**manifest["crop"]), Setup.named(manifest["postprocessor"])
    own_denoiser = (
        {"denoiser": str((path / DENOISER).resolve())} if "denoiser" in setup.args else {}
    )
    classifier = OnnxClassifier((path / GRAPH).read_bytes(), crop.size, pick_device())
    detector = setup.assigned(manifest["options"] | own_denoiser).build(
        classifier, InDistribution()
    )
    tensors = read_tensors(path / STATE)[0]
    detector.restore(under("state", tensors))
    detector.shares_work = False
    return {
        "method": setup.method,
        "detector": detector,
        "crop": crop,
        "calibration": tensors["calibration"].numpy() if "calibration" in tensors else None,
        "class_names": manifest["class_names"],
        "gallery": under("gallery", tensors),
    }
