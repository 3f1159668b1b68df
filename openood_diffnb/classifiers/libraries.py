"""Networks of timm, torchvision and transformers: by name, and with their own preprocessing."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image
from torch import nn

from ..core.errors import DiffNBError, suggestion
from .models import Model


def _library(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError as error:
        raise DiffNBError(f"this needs `pip install {name}` ({error})") from error


def from_timm(name: str, classes: int | None) -> Model:
    """With `classes`, the weights are to come from elsewhere."""
    timm = _library("timm")
    source = (
        f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
    )
    if source == name and not timm.is_model(name):
        raise DiffNBError(
            f"timm has no model `{name}` {suggestion(name, timm.list_models())[:200]}"
        )
    try:
        net = timm.create_model(source, pretrained=classes is None, num_classes=classes)
    except Exception as error:  # the hub client passes on its HTTP library's errors
        raise DiffNBError(f"cannot load timm's {name}: {error}") from error
    architecture = net.pretrained_cfg["architecture"]
    return Model(net, architecture, "timm ckpt", own_transform(net), as_published=True)


def from_torchvision(name: str, classes: int | None) -> Model:
    """`resnet50.IMAGENET1K_V2`. Without a version it is the first, which OpenOOD's boards use."""
    models, (architecture, _, version) = import_module("torchvision.models"), name.partition(".")
    if architecture.lower() not in (known := models.list_models(models)):
        raise DiffNBError(f"torchvision has no `{architecture}` {suggestion(architecture, known)}")
    versions = models.get_model_weights(architecture).__members__
    if (version := version.upper() or next(iter(versions))) not in versions:
        raise DiffNBError(
            f"{architecture} has no weights `{version}` {suggestion(version, versions)}"
        )
    given = {"weights": versions[version]} if classes is None else {"num_classes": classes}
    try:
        net = models.get_model(architecture, **given)
    except (OSError, RuntimeError) as error:
        raise DiffNBError(f"cannot load torchvision's {name}: {error}") from error
    transform = versions[version].transforms()
    return Model(net, architecture.lower(), "torchvision ckpt", transform, as_published=True)


def from_transformers(name: str, classes: int | None) -> Model:
    given = {} if classes is None else {"num_labels": classes, "ignore_mismatched_sizes": True}
    try:
        net, report = _library("transformers").AutoModelForImageClassification.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False, **given
        )
    except Exception as error:
        raise DiffNBError(
            f"the classifier {name} is no checkpoint, and transformers cannot load it: {error}"
        ) from error
    if classes is None and (untrained := [k for k in report["missing_keys"] if "weight" in k]):
        raise DiffNBError(f"{name} is not a trained classifier: it has no `{min(untrained)}`")
    return Model(
        net.float(), type(net).__name__, "official ckpt", own_transform(net), as_published=True
    )


LIBRARIES: dict[str, Callable[[str, int | None], Model]] = {
    "timm": from_timm,
    "torchvision": from_torchvision,
    "transformers": from_transformers,
}


def own_transform(net: nn.Module) -> Callable[[Image.Image], Any] | None:
    """The preprocessing that a timm or a transformers model says it was published with."""
    if "mean" in (getattr(net, "pretrained_cfg", None) or {}):
        data = _library("timm.data")
        return data.create_transform(**data.resolve_model_data_config(net))
    if name := getattr(net, "name_or_path", None):
        try:
            processor = _library("transformers").AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
        except OSError, ValueError:  # it was saved without one
            return None
        return partial(_processed, processor)
    return None


def _processed(processor: Any, image: Image.Image) -> Any:
    return processor(image, return_tensors="pt")["pixel_values"][0]
