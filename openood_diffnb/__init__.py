"""Diffusion-based out-of-distribution detection, for OpenOOD and on its own.

The public names load on first use, so that importing the package does not import PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import DiffNBError

if TYPE_CHECKING:
    from .deploy.fitted import FittedDetector, Verdict, load
    from .deploy.fitting import fit
    from .diffusion.generation import interpolate, sample
    from .diffusion.loading import load_denoiser
    from .host.registration import register

__version__ = "0.1.0"
__all__ = [
    "DiffNBError",
    "FittedDetector",
    "Verdict",
    "fit",
    "interpolate",
    "load",
    "load_denoiser",
    "register",
    "sample",
]

_HOMES = {
    **dict.fromkeys(("FittedDetector", "Verdict", "load"), ".deploy.fitted"),
    "fit": ".deploy.fitting",
    **dict.fromkeys(("interpolate", "sample"), ".diffusion.generation"),
    "load_denoiser": ".diffusion.loading",
    "register": ".host.registration",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
