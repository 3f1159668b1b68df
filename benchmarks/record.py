"""The measured figures: one CSV file for each table, and `sources.csv` for how it was made."""

import csv
import io
import platform
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from openood_diffnb import __version__
from openood_diffnb.core.execution import pick_device
from openood_diffnb.core.files import atomic, write_text

RESULTS = Path(__file__).parent / "results"
SOURCE_COLUMNS = ("table", "command", "images", "machine", "release")


def read_table(name: str) -> list[list[str]]:
    with (RESULTS / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def write_table(name: str, rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    with atomic(RESULTS / f"{name}.csv") as scratch:
        write_text(scratch, text.getvalue())


def sources() -> dict[str, dict[str, str]]:
    return {
        row[0]: dict(zip(SOURCE_COLUMNS, row, strict=True)) for row in read_table("sources")[1:]
    }


def _machine() -> str:
    if (device := pick_device()).type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    kind = torch.backends.cpu.get_cpu_capability()
    return (
        f"{model[1] if model else platform.machine()} ({kind}), {torch.get_num_threads()} thread(s)"
    )


def record(name: str, rows: Sequence[Sequence[object]], images: str) -> None:
    """Store a table, with the command line of this process."""
    write_table(name, rows)
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    listed = {table: list(source.values()) for table, source in sources().items()}
    listed[name] = [name, command, images, _machine(), __version__]
    write_table("sources", [SOURCE_COLUMNS, *sorted(listed.values())])
