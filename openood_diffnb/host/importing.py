"""Importing an OpenOOD checkout on a current stack, and running it without CUDA."""

import importlib
import importlib.util
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from PIL import ImageFile

from ..core.errors import DiffNBError

# OpenOOD imports all of these up front, though each serves only a few of its methods.
OPTIONAL_PACKAGES = {
    "libmr": (),
    "cv2": (),
    "imgaug": ("augmenters",),
    "faiss": ("contrib", "contrib.torch_utils"),
    "diffdist": ("functional",),
    "statsmodels": ("distributions", "distributions.empirical_distribution"),
    "timm": (),
    "foolbox": ("attacks", "criteria"),
}
MISSING_HOST = (
    "OpenOOD was not found. Get it with\n"
    "    git clone https://github.com/Jingkang50/OpenOOD\n"
    "and point OPENOOD_ROOT (or `diffnb openood --root`) at that folder. The `openood` extra of "
    "this package installs what it needs."
)


def find_host(root: Path | None = None) -> Path:
    """The folder that holds the `openood` package."""
    if root is None and "openood" not in sys.modules and os.environ.get("OPENOOD_ROOT"):
        root = Path(os.environ["OPENOOD_ROOT"])
    if root is not None:
        if not (root.expanduser() / "openood" / "evaluation_api").is_dir():
            raise DiffNBError(f"{root} is not an OpenOOD checkout. {MISSING_HOST}")
        return root.expanduser().resolve()
    spec = importlib.util.find_spec("openood")
    if spec is None or not spec.submodule_search_locations:
        raise DiffNBError(MISSING_HOST)
    return Path(next(iter(spec.submodule_search_locations))).parent


class _Absent(ModuleType):
    """Stands in for a package that does not import. Whatever it hands out raises when called."""

    def __getattr__(self, name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)

        def refuse(*_: Any, **__: Any) -> NoReturn:
            package = self.__name__.partition(".")[0]
            raise DiffNBError(
                f"this part of OpenOOD needs the package `{package}`, which is missing or broken"
            )

        return type(name, (), {"__new__": refuse})


def import_host(root: Path | None = None) -> Path:
    """Import OpenOOD's pipelines and evaluation API, and return the checkout's folder."""
    root = find_host(root)
    # Its loaders' workers must inherit this import: a new interpreter cannot repeat it.
    if multiprocessing.get_start_method() == "forkserver":
        multiprocessing.set_start_method("fork", force=True)
    if "openood.evaluation_api" in sys.modules and "openood.pipelines" in sys.modules:
        return root
    if str(root) not in sys.path:
        sys.path.append(str(root))
    absent = []
    for package, submodules in OPTIONAL_PACKAGES.items():
        try:
            importlib.import_module(package)
        except Exception:  # imgaug, for one, raises AttributeError under numpy 2
            absent += [package, *(f"{package}.{submodule}" for submodule in submodules)]
    sys.modules.update({name: _Absent(name) for name in absent})
    try:
        # OpenOOD's import would make Pillow accept truncated images, in the whole process.
        with patch.object(ImageFile, "LOAD_TRUNCATED_IMAGES", False):
            importlib.import_module("openood.pipelines")
            importlib.import_module("openood.evaluation_api")
    finally:
        for name in absent:  # diffusers would mistake a stand-in for the package
            del sys.modules[name]
    return root


@contextmanager
def cuda_meaning(device: torch.device) -> Iterator[None]:
    """Make OpenOOD's `.cuda()` calls move things to `device`, of whatever kind it is."""

    def move(tensor: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        narrow = device.type == "mps" and tensor.dtype == torch.float64
        return tensor.to(device, torch.float32 if narrow else tensor.dtype)

    def ones(*size: Any, **options: Any) -> torch.Tensor:
        wanted = options.pop("device", None)
        return host_ones(*size, device=device if wanted == "cuda" else wanted, **options)

    def floats(values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    host_ones = torch.ones
    with ExitStack() as patches:
        patches.enter_context(patch.object(torch.Tensor, "cuda", move))
        if device.type != "cuda":  # the two other ways in which its postprocessors name CUDA
            patches.enter_context(patch.object(torch, "ones", ones))
            patches.enter_context(patch.object(torch.cuda, "FloatTensor", floats))
        yield
