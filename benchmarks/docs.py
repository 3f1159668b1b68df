"""The manual's tables, generated from `results/`.

A page asks for one with `<!-- results: NAME -->`, or `<!-- results: NAME: COLUMN, COLUMN -->` for
some columns without the note on the method, and closes it with `<!-- end -->`.
"""

import re
from pathlib import Path

import click

from openood_diffnb.report.markdown import markdown_table

from .record import read_table, sources

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(<!-- results: ([\w-]+)(?:: (.*?))? -->\n).*?(<!-- end -->)", re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def _render(block: re.Match[str]) -> str:
    opening, name, columns, closing = block.groups()
    rows, source = read_table(name), sources()[name]
    if columns:
        kept = [0, *(rows[0].index(column) for column in columns.split(", "))]
        return f"{opening}{markdown_table([[row[i] for i in kept] for row in rows])}\n{closing}"
    images = f"Images: {source['images']}. " if source["images"] else ""
    method = f"`{source['command']}`. {images}Release {source['release']} on {source['machine']}."
    return f"{opening}{markdown_table(rows)}\n<sub>{method}</sub>\n{closing}"


@click.command()
@click.option("--check", is_flag=True, help="Change nothing, and fail if a page differs.")
def main(check: bool) -> None:
    """Write the stored results into the README and the manual."""
    for page in pages():
        text = page.read_text(encoding="utf-8")
        if (fresh := BLOCK.sub(_render, text)) != text:
            if check:
                raise click.ClickException(f"{page.name} differs; run `python -m benchmarks docs`")
            page.write_text(fresh, encoding="utf-8", newline="")
