"""Tables as Markdown."""

import re
from collections.abc import Sequence

from .comparison import Comparison


def _as_text(text: object) -> str:
    return re.sub(r"([\\|*`<\[&$~]|(?<!\w)_)", r"\\\1", " ".join(str(text).split()))


def markdown_table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = (" | ".join(map(_as_text, row)) for row in rows)
    return "".join(f"| {line} |\n" for line in (header, " | ".join(["---"] * len(rows[0])), *body))


def markdown(table: Comparison) -> str:
    captions = "".join(f"Images of {_as_text(caption)}\n\n" for caption in table.captions)
    return captions + markdown_table(table.rows())
