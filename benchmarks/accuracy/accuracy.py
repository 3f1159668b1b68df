from dataclasses import replace

import click

from openood_diffnb.report.page import paired_difference
from openood_diffnb.report.plots import roc_figure

from ..comparison import compare, label
from ..lab import Lab, experiment

DEFAULT = ("knn", "diffnb", "diffknn", "msp", "openood.knn", "vim", "rmds", "react")


@experiment()
@click.option(
    "--postprocessor",
    "names",
    multiple=True,
    metavar="'NAME KEY=VALUE ...'",
    default=DEFAULT,
    show_default=True,
)
@click.option("--near-only", is_flag=True, help="Leave out the far-OOD sets.")
def main(lab: Lab, names: tuple[str, ...], near_only: bool) -> None:
    """The accuracy table, with each row's paired lead over the first."""
    if near_only:
        lab.benchmark = replace(lab.benchmark, ood={**lab.benchmark.ood, "farood": {}})
    runs = compare(lab, names)
    sets, groups = list(runs[0].mean.index), list(runs[0].groups)
    rows: list[list[object]] = [
        ["", *sets, *(f"{g} FPR@95" for g in groups), *(f"{g} lead" for g in groups)]
    ]
    for run in runs:
        leads = (
            "{:+.2f} ({:+.2f} to {:+.2f})".format(*paired_difference(run, runs[0], g))
            for g in groups
        )
        rows.append([label(run), *run.mean["AUROC"], *run.mean["FPR@95"][groups], *leads])
    lab.report(rows, roc_figure(runs), {"train": lab.benchmark.train, **lab.benchmark.test_sets})
