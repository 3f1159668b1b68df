import csv
import io
import json
import re
import shutil

import numpy as np
import pytest

from openood_diffnb.benchmark.boards import boards
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.benchmark.score_files import read_scores, write_scores
from openood_diffnb.detectors.scoring import Scores
from openood_diffnb.report.page import paired_difference
from openood_diffnb.report.plots import roc_figure


@pytest.fixture
def runs(diffnb, eval_arguments, tmp_path):
    diffnb(
        *eval_arguments, "--postprocessor=msp", "--postprocessor=knn", "--out", tmp_path / "runs"
    )
    return tmp_path / "runs"


def edit_facts(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "files": {}, **changes}))


def test_the_page_is_self_contained_and_escapes_names(diffnb, runs, tmp_path):
    path = runs / "msp/scores/digits.npz"
    scores = read_scores(path)
    edit_facts(runs / "msp")
    names = np.array(["<script>.png"] * len(scores.conf))
    write_scores(path, Scores(scores.pred, scores.conf, scores.label, names))
    shutil.copytree(runs / "knn", tmp_path / "again")
    diffnb("report", runs, tmp_path / "again", "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;.png" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert f"{Run(runs / 'knn').mean['AUROC']['nearood']:.2f}" in page
    assert "+0.00 (+0.00 to +0.00)" in page


def test_a_paired_interval_holds_the_difference(runs):
    difference, low, high = paired_difference(Run(runs / "knn"), Run(runs / "msp"), "nearood")
    assert low < difference < high


def test_exports_keep_text_as_text(diffnb, runs):
    edit_facts(runs / "msp", postprocessor=r"a|b_c \input 5%", outlier_data=True)
    assert r"| a\|b_c \\input 5% |" in diffnb("report", runs, "--format=markdown")
    latex = diffnb("report", runs, "--format=latex")
    assert re.search(r"a\\textbar\{\}b\\_c \\textbackslash\{\}input 5\\% &.* yes &", latex)


def test_the_leaderboard_row_needs_the_official_sizes(diffnb, runs):
    sizes, folder = dict(boards()["cifar10"].sizes), runs / "msp"
    names = list(sizes)
    edit_facts(
        folder,
        id="cifar10",
        groups={"nearood": names[1:3], "farood": names[3:]},
        extra_model="a UNet",
    )

    def write(name, count):
        zeros = np.zeros(count, np.int64)
        scores = Scores(zeros, zeros + (name == "cifar10"), zeros, zeros.astype(str))
        write_scores(folder / f"scores/{name}.npz", scores)

    for name, count in sizes.items():
        write(name, count)
    (row,) = csv.DictReader(io.StringIO(diffnb("report", folder, "--format=leaderboard")))
    assert (row["Near-OOD_AUROC"], row["Outlier_Data"], row["Arch"]) == (
        "100.00",
        "No",
        "ResNet-18",
    )
    assert "a UNet" in row["Additional_Description"]
    write("tin", 2500)
    assert "tin has 2500 images, not 7793" in diffnb(
        "report", folder, "--format=leaderboard", status=1
    )


def test_runs_of_other_lists_get_their_own_table(diffnb, runs):
    edit_facts(runs / "msp", groups={"nearood": ["photos"]}, postprocessor="_a $b$ ~~c~~")
    tables = diffnb("report", runs, "--format=markdown").split("Images of digits: ")[1:]
    assert [("digits6to9" in table, "| knn |" in table) for table in tables] == [
        (True, True),
        (False, False),
    ]
    assert r"\_a \$b\$ \~\~c\~\~" in tables[1]
    assert diffnb("report", runs, "--format=latex").count(r"\begin{tabular}") == 2
    (text,) = roc_figure([Run(runs / "msp")]).axes[0].get_legend().get_texts()
    assert text.get_text().strip().startswith("_a")
