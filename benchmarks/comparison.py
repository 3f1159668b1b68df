"""Running several postprocessors, ours and OpenOOD's, on one benchmark."""

from collections.abc import Sequence
from dataclasses import replace

from openood_diffnb.benchmark.datasets import Benchmark
from openood_diffnb.benchmark.evaluation import evaluate, wrap_model
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.loading import load_models
from openood_diffnb.detectors.registry import Setup, is_postprocessor
from openood_diffnb.runner.selection import as_postprocessor, choose_setups, parse_variant

from .lab import CONTROLS, Lab

PAPER_BASELINES = ("odin", "ebo", "react", "mls", "vim", "openood.knn")
UNCONDITIONAL = (
    "diffnb_paper neighborhood=random steps=2 antithetic=true",
    "condrecon score=unconditional trials=4",
)


def setup_of(lab: Lab, row: str) -> Setup:
    """A row is a postprocessor's name, and any changes to it: `diffnb denoiser=cifar10-pair`."""
    name, changes, title = parse_variant(row)
    ours = name in CONTROLS or is_postprocessor(name)
    setup = lab.setup(name, **changes) if ours else choose_setups([name], [], changes)[0]
    return replace(setup, label=title or name)


def compare(lab: Lab, rows: Sequence[str], benchmark: Benchmark | None = None) -> list[Run]:
    benchmark, models = benchmark or lab.benchmark, load_models(lab.spec)

    def setup(row: str) -> Setup:
        if row != "vim":
            return setup_of(lab, row)
        # OpenOOD's own dimensions reach past the number of features.
        features = wrap_model(next(iter(models.values())), benchmark).trial("feature")[0].shape[1]
        sweep = {"dim_list": [features // 4, features // 2]}
        given = {"name": row, "postprocessor_args": {"dim": features // 4}}
        return setup_of(lab, row).configured({**given, "postprocessor_sweep": sweep}, row)

    postprocessors = [as_postprocessor(setup(row)) for row in rows]
    return list(evaluate(benchmark, models, postprocessors, lab.out / lab.name, lab.cache))


def label(run: Run) -> str:
    exact = run.facts["options"].get("denoiser") == "exact" and "exact" not in run.name
    return run.name + " (exact denoiser)" * exact + " (outlier data)" * run.facts["outlier_data"]


def our_rows(lab: Lab) -> tuple[list[str], list[str]]:
    """Our detectors that can run with the lab's denoiser, and those that need a conditional one."""
    conditional = ["diffnb_paper", "diffnb", "condrecon"]
    if lab.denoiser_source is None:
        return ["diffnb", "diffknn"], ["condrecon"]
    return (
        ([*conditional, "diffknn"], []) if lab.denoiser.label_count else (["diffknn"], conditional)
    )
