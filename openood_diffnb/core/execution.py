"""How the work runs, apart from what it computes."""

import ctypes
import os
import platform
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import torch

from .errors import DiffNBError
from .processes import join_processes, tell, world_size

Precision = Literal["fp32", "fp16", "bf16"]
PrecisionOption = Literal["auto", "fp32", "fp16", "bf16"]


@cache
def pick_device() -> torch.device:
    """CUDA, then MPS, then the CPU, unless $DIFFNB_DEVICE names one. Joins the other processes."""
    _allow_read_only_disks()
    found = torch.accelerator.current_accelerator(check_available=True)
    device = _named_device(os.environ.get("DIFFNB_DEVICE")) or found or torch.device("cpu")
    if _is_one_of_several():
        device = join_processes(device)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # for libraries that say only `.cuda()`
    if device.type == "cpu":
        keep_freed_memory()
    tell("Running on %s, %d process(es)", device, world_size())
    return device


def _is_one_of_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def _named_device(name: str | None) -> torch.device | None:
    if not name:
        return None
    try:
        device = torch.device(name.strip().lower())
        # A process among several gets its own GPU later, and must not take memory on this one.
        return device if _is_one_of_several() else torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise DiffNBError(f"DIFFNB_DEVICE={name} cannot be used: {reason}") from error


def _allow_read_only_disks() -> None:
    """Importing diffusers makes PyTorch create a folder for compiled code, unless one exists."""
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.sep)


def keep_freed_memory() -> None:
    """Ask glibc to reuse freed blocks.

    By default it hands each activation back to the kernel, and a pass on the CPU then spends up to
    a quarter of its time on page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def fastest_precision(device: torch.device) -> Precision:
    """The 16-bit type that the device computes in natively, if there is one."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@dataclass(frozen=True)
class Execution:
    """`precision` and `compile` apply to denoisers and students. `batch_size` limits every pass."""

    device: torch.device = field(default_factory=pick_device)
    precision: PrecisionOption = "fp32"
    compile: bool = False
    batch_size: int | None = None

    @property
    def number_type(self) -> Precision:
        """`auto` is bfloat16 on a CPU that has it. A GPU is fast enough in float32."""
        if self.precision != "auto":
            return self.precision
        return fastest_precision(self.device) if self.device.type == "cpu" else "fp32"


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    """With fp32 it changes nothing, so that a training loop's mixed precision stays in force."""
    if precision == "fp32":
        return nullcontext()
    return torch.autocast(device.type, {"fp16": torch.float16, "bf16": torch.bfloat16}[precision])
