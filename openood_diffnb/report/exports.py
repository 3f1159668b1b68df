"""The table of results as Markdown, LaTeX and rows for OpenOOD's leaderboard."""

import csv
import io
import re
from collections.abc import Sequence

from ..benchmark.runs import Run
from ..core.errors import DiffNBError

_FAR = {"mnist": 70000, "svhn": 26032, "texture": 5640}
OFFICIAL_SIZES = {
    "cifar10": {"cifar10": 9000, "cifar100": 9000, "tin": 7793, **_FAR, "places365": 35195},
    "cifar100": {"cifar100": 9000, "cifar10": 10000, "tin": 6526, **_FAR, "places365": 33773},
}
OFFICIAL_TRAIN_SIZE = 50000
LEADERBOARD_COLUMNS = (
    *("Training", "Postprocessor", "Near-OOD_AUROC", "Far-OOD_AUROC", "ID_Accuracy"),
    *("Outlier_Data", "Arch", "Additional_Description"),
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\^{}", "±": r"$\pm$"}
_LATEX |= {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}"}


def by_benchmark(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs that can stand in one table, under its caption."""
    captions = dict.fromkeys(run.benchmark for run in runs)
    return {caption: [run for run in runs if run.benchmark == caption] for caption in captions}


def comparison(runs: Sequence[Run]) -> list[list[str]]:
    """A header, then one row per run: each group's AUROC and FPR@95, and what it declares."""
    groups = list(dict.fromkeys(group for run in runs for group in run.groups))
    cells = [(group, metric) for metric in ("AUROC", "FPR@95") for group in groups]
    rows = [["Postprocessor", *map(" ".join, cells), "ACC", "Outlier data", "Extra model"]]
    for run in runs:
        table = run.summary()
        figures = [table[metric].get(group, "") for group, metric in cells]
        declared = [
            "yes" if run.facts["outlier_data"] else "no",
            run.facts["extra_model"] or "none",
        ]
        rows.append([run.name, *figures, table["ACC"].iloc[0], *declared])
    return rows


def _as_markdown(text: object) -> str:
    return re.sub(r"([\\|*`<\[&$~]|(?<!\w)_)", r"\\\1", " ".join(str(text).split()))


def markdown_table(rows: Sequence[Sequence[object]]) -> str:
    header, *body = (" | ".join(map(_as_markdown, row)) for row in rows)
    return "".join(f"| {line} |\n" for line in (header, " | ".join(["---"] * len(rows[0])), *body))


def markdown(runs: Sequence[Run]) -> str:
    return "\n".join(
        f"Images of {_as_markdown(caption)}\n\n{markdown_table(comparison(alike))}"
        for caption, alike in by_benchmark(runs).items()
    )


def _as_latex(text: str) -> str:
    return re.sub(r"[\\~^±<>|\[&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), text)


def latex(runs: Sequence[Run]) -> str:
    tables = []
    for caption, alike in by_benchmark(runs).items():
        rows = comparison(alike)
        header, *body = (" & ".join(map(_as_latex, row)) + r" \\" for row in rows)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 3)}ll}}"
        title = rf"\multicolumn{{{len(rows[0])}}}{{l}}{{{_as_latex(caption)}}} \\"
        lines = [begin, title, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
        tables.append("\n".join(lines))
    return "\n".join(tables)


def leaderboard_rows(runs: Sequence[Run], training: str) -> str:
    """The CSV for `results/<dataset>.csv` on OpenOOD's `leaderboard` branch."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(LEADERBOARD_COLUMNS)
    if len(boards := {run.id_name for run in runs}) > 1:
        raise DiffNBError(
            f"{' and '.join(sorted(boards))} are separate boards; export one at a time"
        )
    for run in runs:
        _require_official(run)
        cells = (("AUROC", "nearood"), ("AUROC", "farood"), ("ACC", "nearood"))
        figures = [run.summary()[metric][row] for metric, row in cells]
        extra, network = run.facts["extra_model"], run.facts["classifier"]
        row = [
            training,
            run.facts["postprocessor"],
            *figures,
            "Yes" if run.facts["outlier_data"] else "No",
            "ResNet-18" if network.startswith("ResNet18") else network,
            f"Uses an extra model: {extra}" if extra else "",
        ]
        writer.writerow(f"'{cell}" if cell.lstrip()[:1] in tuple("=+-@") else cell for cell in row)
    return text.getvalue()


def _require_official(run: Run) -> None:
    if run.id_name not in OFFICIAL_SIZES:
        raise DiffNBError(f"no leaderboard row: {run.id_name} is not an official benchmark")
    sizes = {name.replace("place365", "places365"): size for name, size in run.sizes.items()}
    sizes["train"] = run.facts["train_images"] or OFFICIAL_TRAIN_SIZE
    official = {**OFFICIAL_SIZES[run.id_name], "train": OFFICIAL_TRAIN_SIZE}
    wrong = [
        f"{name} has {sizes.get(name, 0)} images, not {official.get(name, 0)}"
        for name in official | sizes
        if sizes.get(name) != official.get(name)
    ]
    if wrong:
        raise DiffNBError(
            f"no leaderboard row for {run.name}: its lists are not the official sizes "
            f"({'; '.join(wrong)})"
        )
