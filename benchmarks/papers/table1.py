from dataclasses import replace
from importlib import import_module
from pathlib import Path

import click
from torch import nn

from openood_diffnb.benchmark.evaluation import evaluate
from openood_diffnb.benchmark.runs import Run
from openood_diffnb.classifiers.loading import load_models
from openood_diffnb.core.checkpoints import read_checkpoint
from openood_diffnb.core.options import parse_assignments
from openood_diffnb.host.guest import HostPostprocessor
from openood_diffnb.host.methods import host_setup
from openood_diffnb.report.plots import roc_figure

from ..comparison import PAPER_BASELINES, compare, label, our_rows
from ..lab import Lab, experiment

# Each retrained baseline's postprocessor, and the network that OpenOOD puts around its ResNet-18.
RETRAINED = {
    "godin": ("godin", "godin_net.GodinNet"),
    "csi": ("msp", "csi_net.CSINet"),
    "cutmix": ("msp", None),
    "pixmix": ("msp", None),
}


def run_retrained(lab: Lab, name: str, checkpoint: Path) -> Run:
    method, wrapper = RETRAINED[name]
    setup, classes = replace(host_setup(method), label=name), lab.benchmark.dataset.num_classes
    net: nn.Module = import_module("openood.networks").ResNet18_32x32(num_classes=classes)
    if wrapper:
        module, kind = wrapper.split(".")
        wrap = getattr(import_module(f"openood.networks.{module}"), kind)
        net = wrap(backbone=net, feature_size=net.feature_size, num_classes=classes)
    net.load_state_dict(read_checkpoint(checkpoint, anchor=list(net.state_dict())[-1]))
    postprocessors, out = [HostPostprocessor(setup)], lab.out / lab.name
    (run,) = evaluate(lab.benchmark, load_models(net), postprocessors, out, None)
    return run


@experiment()
@click.option("--retrained", multiple=True, metavar="NAME=CKPT", help=", ".join(RETRAINED))
def main(lab: Lab, retrained: tuple[str, ...]) -> None:
    """DiffNB, Table 1: AUROC beside the paper's baselines, for one ID set."""
    checkpoints = parse_assignments(retrained)
    if unknown := checkpoints.keys() - RETRAINED.keys():
        raise click.UsageError(f"--retrained takes {', '.join(RETRAINED)}, not {min(unknown)}")
    make_table(lab, checkpoints)


def make_table(lab: Lab, checkpoints: dict[str, str]) -> None:
    runs = [run_retrained(lab, name, Path(path)) for name, path in checkpoints.items()]
    possible, impossible = our_rows(lab)
    runs += compare(lab, [*PAPER_BASELINES, *possible])
    sets = list(runs[0].mean.index)
    missing = [*impossible, *(name for name in RETRAINED if name not in checkpoints)]
    rows = [["", *sets], *([label(run), *run.mean["AUROC"]] for run in runs)]
    rows += [[name, *["not measured"] * len(sets)] for name in missing]
    lab.report(rows, roc_figure(runs), lab.benchmark.test_sets)
