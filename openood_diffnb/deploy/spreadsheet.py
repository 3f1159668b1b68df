"""The CSV file of `diffnb score`."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, fields, replace
from pathlib import Path

from ..core.files import write_text
from .fitted import Verdict


def _as_text(path: str) -> str:
    """A spreadsheet would run `=1+1.png` as a formula. `./=1+1.png` is the same file, and text."""
    return f"./{path}" if path[:1] in "=+-@" or path[:1].isspace() else path


def write_verdicts(verdicts: Iterable[Verdict], path: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(field.name for field in fields(Verdict))
    writer.writerows(astuple(replace(each, path=_as_text(each.path))) for each in verdicts)
    write_text(path, text.getvalue())
