from itertools import product

import click
import numpy as np

from openood_diffnb.benchmark.metrics import auroc

from ..comparison import setup_of
from ..lab import Lab, experiment

PRECISIONS, RATE = ("fp32", "bf16"), 0.05


@experiment()
@click.option("--row", "names", multiple=True, default=["diffknn"], metavar="'NAME KEY=VALUE ...'")
def main(lab: Lab, names: tuple[str, ...]) -> None:
    """Fit and calibrate in one precision, and score in either, as a saved detector may."""
    benchmark, groups = lab.benchmark, lab.benchmark.groups
    rows: list[list[object]] = [["", "fitted in", "scored in", *groups, "false alarms at 5%"]]
    for name, fitted_in in product(names, PRECISIONS):
        setups = {x: setup_of(lab, f"{name} precision={x}") for x in PRECISIONS}
        fitted = lab.fitted(setups[fitted_in])
        threshold = np.quantile(lab.confs(fitted, {"val": benchmark.val})["val"], RATE)
        for scored_in, setup in setups.items():
            detector = setup.build(lab.classifier, lab.context, fitted.state)
            confs = lab.confs(detector, benchmark.test_sets)
            inside = confs[benchmark.name]
            means = [float(np.mean([auroc(inside, confs[n]) for n in x])) for x in groups.values()]
            rows.append([name, fitted_in, scored_in, *means, 100 * np.mean(inside < threshold)])
    lab.report(rows, sets={"train": benchmark.train, **benchmark.test_sets})
