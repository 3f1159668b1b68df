"""A saved detector: JSON, ONNX and safetensors files, tied together by checksums."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import __version__
from ..classifiers.exporting import export_classifier
from ..classifiers.portable import OnnxClassifier
from ..core.code import file_digest, split_reference
from ..core.destinations import Destination
from ..core.errors import DiffNBError
from ..core.execution import Execution, PrecisionOption, pick_device
from ..core.files import (
    prefixed,
    read_json,
    read_manifest,
    read_tensors,
    under,
    write_json,
    write_manifest,
    write_tensors,
)
from ..core.options import Options
from ..core.processes import log
from ..data.cropping import Crop
from ..detectors.base import Context, Detector
from ..detectors.registry import Setup
from ..networks import NETWORK_OPTIONS
from .references import References

DETECTOR_FORMAT = 2
MANIFEST, GRAPH, STATE = "detector.json", "classifier.onnx", "state.safetensors"
PATHS, MODELS = "references.json", "models"
FORMAT_1_DENOISER_FILES = (
    *("denoiser.json", "model_index.json", "addon.safetensors", "scheduler/scheduler_config.json"),
    *("unet/config.json", "unet/diffusion_pytorch_model.safetensors"),
)
# The options that format 2 added, at the values that format 1 implies.
FORMAT_1_OPTIONS = {
    "diffnb": {"clip": False, "power": 1, "distance": "l1", "closest": 0, "lead_power": 0},
    "diffknn": {"opinion": "denoiser"},
}


@dataclass(repr=False, eq=False)
class Contents:
    method: str
    detector: Detector[Any]
    crop: Crop
    calibration: np.ndarray | None  # the `conf` of each calibration image
    class_names: list[str]  # empty unless they are known to match the classifier's outputs
    references: References
    seen: torch.Tensor  # the identities of training images, which must not calibrate


class Manifest(Options):
    format: int
    written_by: str
    postprocessor: str
    code: str | None  # the hash of a `file.py:Class`
    options: dict[str, Any]
    precision: PrecisionOption
    networks: dict[str, str]  # each one's folder, by the option that names it
    extra_model: str | None
    crop: Crop
    class_names: list[str]
    calibration_images: int


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    method, given = manifest.get("postprocessor"), manifest.get("options", {})
    networks = {} if method in ("msp", "knn") else {"denoiser": "denoiser"}
    added = {"code": None, "precision": "fp32", "networks": networks, "extra_model": None}
    return manifest | added | {"options": FORMAT_1_OPTIONS.get(str(method), {}) | given}


def _own_file(method: str) -> Path | None:
    location, _ = split_reference(method) or ("", "")
    return Path(location) if location.endswith(".py") else None


def destination(path: Path, inputs: list[str] | None = None) -> Destination:
    inherited: list[str] = []
    if (path / MANIFEST).is_file() and "calibration_images" in (
        found := read_json(path / MANIFEST)
    ):
        # `diffnb train` may have written that folder, and then it has its state there too.
        copied = not (path / "denoiser" / "training_state.safetensors").exists()
        first = [GRAPH, STATE, *(f"denoiser/{name}" for name in FORMAT_1_DENOISER_FILES if copied)]
        inherited = [MANIFEST, *found.get("files", first)]
    planned = [MANIFEST, GRAPH, STATE, PATHS, *(f"{MODELS}/{x}/" for x in NETWORK_OPTIONS)]
    return Destination(path, "fit", planned, inputs or (), inherited)


def write(contents: Contents, out: Destination) -> None:
    detector, calibration, references = contents.detector, contents.calibration, contents.references
    graph = export_classifier(detector.classifier, detector.classifier_outputs).graph
    tensors = prefixed("state", detector.state) | prefixed("gallery", references.gallery)
    tensors["seen"] = contents.seen
    if calibration is not None:
        tensors["calibration"] = torch.from_numpy(calibration)
    networks = detector.networks()
    manifest = Manifest(
        format=DETECTOR_FORMAT,
        written_by=__version__,
        postprocessor=contents.method,
        code=detector.file_digest if _own_file(contents.method) else None,
        options=detector.options.model_dump(mode="json", exclude=set(networks)),
        precision=detector.context.execution.precision,
        networks={name: f"{MODELS}/{name}" for name in networks},
        extra_model=detector.declarations()["extra_model"],
        crop=contents.crop,
        class_names=contents.class_names,
        calibration_images=0 if calibration is None else len(calibration),
    )
    with out.writing() as scratch:
        (scratch / GRAPH).write_bytes(graph)
        write_tensors(scratch / STATE, tensors)
        if references.paths:
            write_json(scratch / PATHS, {"paths": references.paths})
        for name, network in networks.items():
            network.write(scratch / manifest.networks[name])
        write_manifest(scratch / MANIFEST, manifest.model_dump())
    if detector.holds_images or references.gallery:
        why = "this method cannot work without them" if detector.holds_images else "for `explain`"
        log.warning(
            "%s holds copies of training images (%s); guard it as you do them", out.folder, why
        )


def _setup(manifest: Manifest, path: Path) -> Setup:
    """A detector's folder never supplies code. A user's own file must be unchanged."""
    if reference := split_reference(manifest.postprocessor):
        file = _own_file(manifest.postprocessor)
        if (file or Path(*reference[0].split("."))).resolve().is_relative_to(path.resolve()):
            raise DiffNBError(f"{path} names {reference[0]}; code that comes with it is never run")
        if file and (not file.is_file() or file_digest(file) != manifest.code):
            raise DiffNBError(f"{file} has changed or moved since {path} was fitted; fit it again")
    setup = Setup.named(manifest.postprocessor)
    networks = {name: str((path / folder).resolve()) for name, folder in manifest.networks.items()}
    return setup.assigned({"precision": manifest.precision} | manifest.options | networks)


def read(path: Path, batch_size: int | None = None) -> Contents:
    if not (path / MANIFEST).is_file():
        raise DiffNBError(f"{path} is not a saved detector: it has no {MANIFEST}")
    found = read_manifest(path / MANIFEST, DETECTOR_FORMAT)
    found = _from_format_1(found) if found["format"] == 1 else found
    manifest = Manifest.parse(found, str(path / MANIFEST))
    setup = _setup(manifest, path)
    if manifest.format > 1:  # a lost option would fall back on a default that was not calibrated
        options = setup.options().model_dump().keys()
        if lost := options - manifest.options.keys() - manifest.networks.keys():
            raise DiffNBError(f"{path / MANIFEST}: the option `{min(lost)}` is missing")
    if not (path / GRAPH).is_file():
        raise DiffNBError(f"the detector {path} is incomplete: it has no {GRAPH}")
    classifier = OnnxClassifier(
        (path / GRAPH).read_bytes(), manifest.crop.size, pick_device(), batch_size
    )
    tensors = read_tensors(path / STATE)[0]
    paths = read_json(path / PATHS)["paths"] if (path / PATHS).exists() else []
    return Contents(
        setup.method,
        setup.build(
            classifier, Context(execution=Execution(batch_size=batch_size)), under("state", tensors)
        ),
        manifest.crop,
        tensors["calibration"].numpy() if "calibration" in tensors else None,
        manifest.class_names,
        References(paths, under("gallery", tensors)),
        tensors.get("seen", torch.empty(0, 16, dtype=torch.uint8)),
    )
