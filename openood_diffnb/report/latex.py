"""A table as papers print it. It needs the packages booktabs and graphicx."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from .comparison import LOWER_IS_BETTER, Column, Comparison

NOTE_CHARACTERS = 15  # to a column of the table
_SPECIAL = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\^{}", "±": r"$\pm$"}
_SPECIAL |= {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}"}
_SPECIAL |= {"[": "{[}", "*": "{*}", "-": "-{}", "`": r"\`{}", '"': "''", "−": "$-$"}
_GROUPS = {"nearood": "Near", "farood": "Far", "osr": "Mean", "ood": "Mean", "": ""}


def _escape(match: re.Match[str]) -> str:
    if match[0] in _SPECIAL:
        return _SPECIAL[match[0]]
    # pdfLaTeX stops at a letter that is not Latin.
    return "\\" + match[0] if match[0].isascii() else f"[U+{ord(match[0]):04X}]".join("{}")


def _as_text(text: str) -> str:
    plain = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub(r"[\\~^±<>|\[*`\"&%$#_{}]|-(?=-)|[^\x20-\xff]", _escape, plain)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _spanning(keys: Sequence[object], titles: Sequence[str]) -> Iterator[str]:
    """A header row in which neighbouring columns with one key share a title, and its rules."""
    spans = [list(places) for _, places in groupby(range(len(keys)), keys.__getitem__)]
    yield _line(["", *(rf"\multicolumn{{{len(s)}}}{{c}}{{{titles[s[0]]}}}" for s in spans)])
    yield "".join(rf"\cmidrule(lr){{{s[0] + 2}-{s[-1] + 2}}}" for s in spans if titles[s[0]])


def _metric_title(column: Column) -> str:
    arrow = r"$\downarrow$" if column.metric in LOWER_IS_BETTER else r"$\uparrow$"
    return f"{_as_text(column.metric)} {arrow}" if column.row else ""


def _figure(column: Column, name: str) -> str:
    mean, _, spread = (column.cells.get(name) or "--").partition(" ± ")
    mean = rf"\textbf{{{mean}}}" if column.is_best(name) else mean
    return mean + rf"{{\scriptsize\,$\pm$\,{spread}}}" * bool(spread)


def _notes(table: Comparison) -> dict[str, str]:
    notes = {}
    for name in table.results:
        outliers, extra = table.outlier_data(name), table.extra_model(name)
        parts = [f"Outlier data: {outliers}."] * (outliers != "no")
        if parts := parts + [f"Extra model: {extra}."] * (extra != "none"):
            notes[name] = " ".join(parts)
    return notes


def latex(table: Comparison) -> str:
    columns, notes = table.columns, _notes(table)
    marks = {
        note: rf"$^{{{number}}}$" for number, note in enumerate(dict.fromkeys(notes.values()), 1)
    }
    lines = [r"\toprule"]
    if len(table.captions) > 1:
        lines += _spanning([c.board for c in columns], [_as_text(c.board) for c in columns])
    lines += _spanning([(c.board, c.metric) for c in columns], list(map(_metric_title, columns)))
    titles = (_GROUPS.get(c.row, _as_text(c.row)) or "ID ACC" for c in columns)
    lines += [_line(["Method", *titles]), r"\midrule"]
    for name in table.results:
        label = _as_text(name) + marks.get(notes.get(name, ""), "")
        lines.append(_line([label, *(_figure(column, name) for column in columns)]))
    lines.append(r"\bottomrule")
    footer = {f"Images of {caption}.": "" for caption in table.captions} | marks
    for text, mark in footer.items():
        for number, part in enumerate(textwrap.wrap(text, NOTE_CHARACTERS * (len(columns) + 1))):
            note = rf"\scriptsize {mark * (number == 0)}{_as_text(part)}"
            lines.append(_line([rf"\multicolumn{{{len(columns) + 1}}}{{@{{}}l@{{}}}}{{{note}}}"]))
    opening = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * len(columns)}}}",
    ]
    return "\n".join([*opening, *lines, r"\end{tabular}}", ""])
