"""The command that turns runs into a page or a table."""

from pathlib import Path

import click

from .common import EXISTING, FILE

SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "leaderboard"}


@click.command()
@click.argument("runs", nargs=-1, required=True, type=EXISTING)
@click.option("--out", type=FILE, help="By default report.html, or standard output for an export.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["html", *SUFFIXES.values()]),
    help="By default, what the extension of --out says (.html, .md, .tex, .csv).",
)
@click.option(
    "--metric",
    "metrics",
    type=click.Choice(["AUROC", "FPR@95", "AUPR_IN", "AUPR_OUT"], case_sensitive=False),
    multiple=True,
    help="Repeatable. By default AUROC, and beside groups FPR@95 too.",
)
@click.option(
    "--columns",
    type=click.Choice(["sets", "groups"]),
    help="One for each OOD set (the default in LaTeX), or only the near and far means.",
)
@click.option("--side-by-side", is_flag=True, help="One table for all the benchmarks.")
@click.option("--baseline", metavar="NAME", help="What the page compares with. By default, knn.")
@click.option("--training", default="CrossEntropy", help="The leaderboard's Training column.")
@click.option("--description", help="What the leaderboard says of the classifier: '100 epochs'.")
def report(
    runs: tuple[Path, ...],
    out: Path | None,
    kind: str | None,
    metrics: tuple[str, ...],
    columns: str | None,
    side_by_side: bool,
    baseline: str | None,
    training: str,
    description: str | None,
) -> None:
    """Write an HTML page about RUNS, or export their table. OpenOOD's CSV files count as runs."""
    from ..benchmark.finding import find_results
    from ..core.destinations import output_file
    from ..core.files import write_text
    from ..report.comparison import comparisons
    from ..report.latex import latex
    from ..report.leaderboard import leaderboard_rows
    from ..report.markdown import markdown
    from ..report.page import render_page

    kind = kind or SUFFIXES.get(out.suffix.lower() if out else "", "html")
    per_set = columns == "sets" if columns else kind == "latex" and not side_by_side
    metrics = tuple(dict.fromkeys(metrics)) or (("AUROC",) if per_set else ("AUROC", "FPR@95"))
    results = find_results(runs)

    def render() -> str:
        if kind == "html":
            return render_page(results, baseline, metrics, per_set, side_by_side)
        if kind == "leaderboard":
            return leaderboard_rows(results, training, description)
        tables = comparisons(results, metrics, per_set, side_by_side)
        return "\n".join(map(latex if kind == "latex" else markdown, tables))

    if out is None and kind != "html":
        click.echo(render(), nl=False)
        return
    with output_file(
        out or Path("report.html"), "report", [x for x in runs if x.is_file()]
    ) as scratch:
        write_text(scratch, render())
    click.echo(f"Wrote {out or 'report.html'}")
