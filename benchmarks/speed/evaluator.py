import sys

from ..lab import Lab, empty_cache, experiment
from .commands import data_arguments, diffnb_command, measure

THEIRS = """
import sys, openood_diffnb
from openood_diffnb.classifiers.loading import load_model
openood_diffnb.register()
from openood.evaluation_api import Evaluator
board, root, spec = sys.argv[1:]
Evaluator(load_model(spec).net, board, root, postprocessor_name="knn").eval_ood(progress=False)
"""


@experiment()
def main(lab: Lab) -> None:
    """`knn` with its search, by `diffnb eval` and by OpenOOD's own code, start-up included."""
    arguments = *data_arguments(lab), "--classifier", lab.spec, "--out", lab.out / lab.name
    with empty_cache():
        ours = measure(diffnb_command("eval", *arguments, "--postprocessor", "knn"))
    theirs = measure([sys.executable, "-c", THEIRS, lab.identity, str(lab.data_root), lab.spec])
    rows = [
        [name, round(cost.seconds), cost.gigabytes, theirs.seconds / cost.seconds]
        for name, cost in {"OpenOOD's Evaluator": theirs, "diffnb eval": ours}.items()
    ]
    sets = {"train": lab.benchmark.train, **lab.benchmark.test_sets}
    lab.report([["", "seconds", "peak GB", "times as fast"], *rows], sets=sets)
