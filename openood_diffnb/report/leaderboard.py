"""Rows for `results/<board>.csv` on OpenOOD's `leaderboard` branch."""

import csv
import io
import re
from collections.abc import Sequence

from ..benchmark.boards import boards, canonical
from ..benchmark.results import Result
from ..benchmark.runs import Run
from ..classifiers.architectures import architectures
from ..core.config import CONFIGS, read_config
from ..core.errors import DiffNBError
from ..core.processes import tell

COLUMNS = (
    *("Training", "Postprocessor", "Near-OOD_AUROC", "Far-OOD_AUROC", "ID_Accuracy"),
    *("Outlier_Data", "Arch", "Additional_Description"),
)
MAX_DESCRIPTION_BYTES = 190  # the board's converter makes a file's name of it


def leaderboard_rows(results: Sequence[Result], training: str, description: str | None) -> str:
    if len(found := {result.board for result in results}) > 1:
        raise DiffNBError(
            f"{' and '.join(sorted(found))} are separate boards; export one at a time"
        )
    spellings, text = read_config(CONFIGS / "leaderboard.yml"), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    unlisted = {}
    for run in map(_official, results):
        method = run.method.removeprefix("openood.")
        alias = (spellings["listed"] | spellings["unlisted"]).get(method, method)
        if method not in spellings["listed"]:
            unlisted[alias] = spellings["links"].get(alias, "LINK")
        cells = (("AUROC", "nearood"), ("AUROC", "farood"), ("ACC", "nearood"))
        figures = [run.summary()[metric][row] for metric, row in cells]
        outliers, arch = "Yes" if run.outlier_data else "No", _architecture(run)
        row = [training, alias, *figures, outliers, arch, _description(run, description)]
        writer.writerow(f"'{cell}" if cell.lstrip()[:1] in tuple("=+-@") else cell for cell in row)
    board = boards()[results[0].id_name]
    file = board.shifted_results if results[0].full_spectrum else board.results
    tell("Append the rows to results/%s", file)
    for alias, link in unlisted.items():
        tell("Add this line to utils/papers.csv: %s,%s", alias, link)
    return text.getvalue()


def _architecture(run: Run) -> str:
    name = run.facts["classifier"]
    known = (x.board for key, x in architectures().items() if name in (key, x.openood))
    return next(known, None) or name


def _description(run: Run, given: str | None) -> str:
    """What the board says of the classifier's training, and what sets this row apart."""
    board, facts = boards()[run.id_name], run.facts
    official = (
        board.description if canonical(_architecture(run)) in canonical(board.classifier) else ""
    )
    parts = [given or facts["classifier_origin"] or official, run.name * (run.name != run.method)]
    text = "; ".join(filter(None, [*parts, run.extra_model and f"uses {run.extra_model}"]))
    return re.sub(r"[/\\]", "-", text).encode()[:MAX_DESCRIPTION_BYTES].decode(errors="ignore")


def _official(run: Result) -> Run:
    if not isinstance(run, Run):
        raise DiffNBError(f"no leaderboard row for {run.name}: a CSV file has no list sizes")
    board = boards().get(run.id_name)
    if board is None or (run.full_spectrum and not board.shifted_results):
        raise DiffNBError(f"no leaderboard row: {run.board} is not one of OpenOOD's boards")
    official = board.sizes | (board.shifted_sizes if run.full_spectrum else {})
    spelling = {canonical(name): name for name in official}
    sizes = {spelling.get(canonical(name), name): size for name, size in run.sizes.items()}
    if board.train_size and run.facts["train_images"]:
        official, sizes = (
            official | {"train": board.train_size},
            sizes | {"train": run.facts["train_images"]},
        )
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
    return run
