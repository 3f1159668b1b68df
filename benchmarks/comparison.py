"""Running several postprocessors, ours and OpenOOD's, on one benchmark."""

from collections.abc import Sequence
from dataclasses import replace

from openood_diffnb.benchmark.classifiers import load_networks
from openood_diffnb.benchmark.datasets import Benchmark
from openood_diffnb.benchmark.evaluation import OwnPostprocessor, evaluate, wrap_networks
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.cli.selection import as_postprocessor, choose_setups
from openood_diffnb.detectors.registry import Setup, postprocessor_names

from .lab import Lab

PAPER_BASELINES = ("odin", "ebo", "react", "mls", "vim", "openood.knn")
UNCONDITIONAL: dict[str, tuple[str, dict[str, object]]] = {
    "diffnb_random": ("diffnb", {"neighborhood": "random"}),
    "condrecon_unconditional": ("condrecon", {"score": "unconditional", "trials": 4}),
}


def compare(lab: Lab, names: Sequence[str], benchmark: Benchmark | None = None) -> list[Run]:
    benchmark, networks = benchmark or lab.benchmark, load_networks(lab.spec)
    features = next(iter(wrap_networks(networks, benchmark).values())).trial("feature")[0].shape[1]

    def setup(name: str) -> Setup:
        if name in UNCONDITIONAL:
            method, options = UNCONDITIONAL[name]
            return replace(lab.setup(method, **options), name=name)
        if name in postprocessor_names():
            return lab.setup(name)
        (theirs,) = choose_setups([name], [], {})
        if name != "vim":
            return theirs
        # OpenOOD's own dimensions reach past the number of features.
        sweep = {"dim_list": [features // 4, features // 2]}
        given = {"name": name, "postprocessor_args": {"dim": features // 4}}
        return theirs.configured({**given, "postprocessor_sweep": sweep}, name)

    postprocessors = [
        (OwnPostprocessor if name in UNCONDITIONAL else as_postprocessor)(setup(name))
        for name in names
    ]
    return evaluate(benchmark, networks, postprocessors, lab.out / lab.name)


def label(run: Run) -> str:
    return run.name + " (outlier data)" * run.facts["outlier_data"]


def our_rows(lab: Lab) -> tuple[list[str], list[str]]:
    """Our detectors that can run with the lab's denoiser, and those that need a conditional one."""
    conditional = ["diffnb_paper", "diffnb", "condrecon"]
    if lab.denoiser_source is None:
        own = ["diffknn"] if lab.benchmark.name == "cifar10" else []
        return own, conditional + ["diffknn"] * (not own)
    return (
        ([*conditional, "diffknn"], []) if lab.denoiser.label_count else (["diffknn"], conditional)
    )
