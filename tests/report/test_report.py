import json
import re
import shutil

import numpy as np
import pytest

from openood_diffnb.benchmark.finding import find_results
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.benchmark.score_files import read_scores, write_scores
from openood_diffnb.detectors.scoring import Scores
from openood_diffnb.report.page import paired_difference
from openood_diffnb.report.plots import roc_figure
from openood_diffnb.report.sweeps import sweeps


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
    assert re.search(r"a\\textbar\{\}b\\_c \\textbackslash\{\}input 5\\%\$\^\{1\}\$ &", latex)
    assert "$^{1}$Outlier data: yes." in latex


def test_runs_of_other_lists_get_their_own_table(diffnb, runs):
    edit_facts(runs / "msp", groups={"nearood": ["photos"]}, postprocessor="_a $b$ ~~c~~")
    tables = diffnb("report", runs, "--format=markdown").split("Images of digits: ")[1:]
    assert [("digits6to9" in table, "| knn |" in table) for table in tables] == [
        (True, True),
        (False, False),
    ]
    assert r"\_a \$b\$ \~\~c\~\~" in tables[1]
    assert diffnb("report", runs, "--format=latex").count(r"\begin{tabular}") == 2
    (text,) = roc_figure([Run(runs / "msp")]).legends[0].get_texts()
    assert text.get_text().strip().startswith("_a")


def test_latex_has_a_column_for_each_set_and_the_best_in_bold(diffnb, runs):
    lines = diffnb(
        "report", runs, "--format=latex", "--metric=auroc", "--metric=FPR@95"
    ).splitlines()
    header, knn, msp = (
        x.removesuffix(r" \\").split(" & ") for x in lines if x[:3] in ("Met", "knn", "msp")
    )
    assert header == ["Method", *["digits6to9", "Near", "photos", "Far"] * 2, "ID ACC"]
    for place, metric, best in ((1, "AUROC", max), (5, "FPR@95", min)):
        values = [Run(runs / name).mean[metric]["digits6to9"] for name in ("knn", "msp")]
        cells = [rf"\textbf{{{x:.2f}}}" if x == best(values) else f"{x:.2f}" for x in values]
        assert [knn[place], msp[place]] == cells
    assert {r"\toprule", r"\midrule", r"\bottomrule"} <= set(lines)


def test_benchmarks_side_by_side_keep_their_labels(diffnb, runs, tmp_path):
    edit_facts(shutil.copytree(runs / "msp", tmp_path / "msp"), groups={"nearood": ["photos"]})
    text = diffnb(
        "report", runs, tmp_path / "msp", "--format=markdown", "--side-by-side", "--metric=AUROC"
    )
    header, _, knn, msp = (line.split(" | ") for line in text.splitlines() if line.startswith("|"))
    assert (header[1], header[4]) == ("(1) digits nearood AUROC", "(2) digits nearood AUROC")
    assert (knn[4], msp[4]) == ("", msp[2])
    assert "Images of (2) digits: " in text


def test_variants_are_rows_of_one_run_and_make_a_sweep(diffnb, eval_arguments, tmp_path):
    names = ["knn K=9", "knn K=1 label=The nearest / one", "knn, K = 3", "msp"]
    diffnb(*eval_arguments, *(f"--postprocessor={name}" for name in names), "--out", tmp_path)
    found = {run.name: run for run in find_results([tmp_path])}
    counts = {name: run.facts["options"].get("K") for name, run in found.items()}
    assert counts == {"knn K=9": 9, "The nearest / one": 1, "knn K=3": 3, "msp": None}
    (sweep,) = sweeps(list(found.values()))
    assert [row[0] for row in sweep.rows()] == ["K", "1", "3", "9"]
    drawn = sweep.figure().axes[0].lines[0].get_ydata()
    assert drawn[2] == found["knn K=9"].mean["AUROC"]["nearood"]
    diffnb("report", tmp_path, "--baseline=msp", "--out", tmp_path / "page.html")
    differences = (tmp_path / "page.html").read_text().split("AUROC less that of msp")[1]
    assert differences.split("</table>")[0].count('scope="row"') == 3
    assert "did you mean `msp`" in diffnb(
        "report", tmp_path, "--baseline=mps", "--out", tmp_path / "x.html", status=1
    )


def host_csv(path, first, spread="", runs=1):
    rows = [
        f"{name},{first:.2f}{spread},90.00{spread},1.00,2.00,3.00"
        for name in ("digits6to9", "nearood", "photos", "farood")
    ]
    stale = [row.replace("90.00", "11.11") for row in rows] * (runs - 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\r\n".join([",FPR@95,AUROC,AUPR_IN,AUPR_OUT,ACC", *stale, *rows, ""])
    path.write_bytes(text.encode("utf-8-sig"))


def test_openoods_csv_files_are_results(diffnb, tmp_path):
    host_csv(tmp_path / "nets/ood/react.csv", 40, " ± 0.50")
    for seed in (0, 1):
        experiment = "digits_resnet18_32x32_test_ood_ood_temp_scaling_default"
        host_csv(tmp_path / experiment / f"s{seed}/ood/ood.csv", 10 + 10 * seed, runs=2)
    text = diffnb("report", tmp_path, "--format=markdown")
    assert "| react | 90.00 ± 0.50 | 90.00 ± 0.50 | 40.00 ± 0.50 |" in text
    assert "| temp_scaling | 90.00 ± 0.00 | 90.00 ± 0.00 | 15.00 ± 5.00 |" in text
    assert "no list sizes" in diffnb("report", tmp_path / "nets", "--format=leaderboard", status=1)
    (tmp_path / "cut.csv").write_text(",FPR@95,AUROC,AUPR_IN,AUPR_OUT,ACC\ntin,1,2\n")
    assert "cut.csv, line 2" in diffnb("report", tmp_path / "cut.csv", "--format=latex", status=1)
