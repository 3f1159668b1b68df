"""Diffusion-based out-of-distribution detection, for OpenOOD and on its own.

The public names load on first use, so that importing the package does not import PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.errors import DiffNBError

if TYPE_CHECKING:
    from .core.options import Options
    from .denoisers.generation import interpolate, sample
    from .denoisers.loading import load_denoiser
    from .deploy.fitted import FittedDetector, Verdict, load
    from .deploy.fitting import fit
    from .detectors.base import Detector
    from .host.registration import register
    from .runner.evaluating import evaluate

__version__ = "0.2.0"
__all__ = [
    "Detector",
    "DiffNBError",
    "FittedDetector",
    "Options",
    "Verdict",
    "evaluate",
    "fit",
    "interpolate",
    "load",
    "load_denoiser",
    "register",
    "sample",
]

_HOMES = {
    "Detector": ".detectors.base",
    "Options": ".core.options",
    **dict.fromkeys(("FittedDetector", "Verdict", "load"), ".deploy.fitted"),
    "evaluate": ".runner.evaluating",
    "fit": ".deploy.fitting",
    **dict.fromkeys(("interpolate", "sample"), ".denoisers.generation"),
    "load_denoiser": ".denoisers.loading",
    "register": ".host.registration",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
