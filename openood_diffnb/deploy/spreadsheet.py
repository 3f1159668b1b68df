"""The CSV file of `diffnb score`."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, fields, replace
from pathlib import Path

from ..discovery import is_image_name
from ..errors import DiffNBError
from ..storage import write_text
from .fitted import Verdict


def check_destination(path: Path) -> None:
    if is_image_name(path):
        raise DiffNBError(f"--out is the CSV file to write, and {path} is named like an image")
    path.parent.mkdir(parents=True, exist_ok=True)


def _as_text(path: str) -> str:
    """A spreadsheet would run `=1+1.png` as a formula. `./=1+1.png` is the same file, and text."""
    return f"./{path}" if path[:1] in "=+-@" or path[:1].isspace() else path


def write_verdicts(verdicts: Iterable[Verdict], path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(Verdict))
    writer.writerows(astuple(replace(each, path=_as_text(each.path))) for each in verdicts)
    write_text(path, text.getvalue())
