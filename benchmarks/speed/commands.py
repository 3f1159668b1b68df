"""Running `diffnb` as a user does."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

from ..lab import Lab


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float


def diffnb_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "openood_diffnb", *map(str, arguments)]


def data_arguments(lab: Lab) -> list[object]:
    return ["--id", lab.identity, "--data-root", lab.data_root]


def measure(command: list[str]) -> Cost:
    """A new process's wall time and peak memory (Linux reports kilobytes)."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1e6)
