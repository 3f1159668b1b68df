from contextlib import nullcontext
from itertools import product
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from openood_diffnb.benchmark.metrics import auroc
from openood_diffnb.core.execution import fastest_precision, pick_device

from ..comparison import setup_of
from ..lab import Lab, experiment

PRECISIONS, RATE = ("fp32", "bf16"), 0.05
PRODUCTS = ("convolution", "addmm", "mm", "bmm")


class SimulatedProducts(TorchDispatchMode):
    """For a CPU without bfloat16, on which PyTorch's own fallback is far too slow.

    As in the hardware, a product takes rounded inputs, sums in float32, and rounds the result.
    """

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.overloadpacket.__name__ not in PRODUCTS or args[0].dtype != torch.bfloat16:
            return op(*args, **(kwargs or {}))
        return op(*tree_map_only(Tensor, Tensor.float, args), **(kwargs or {})).bfloat16()


@experiment()
@click.option("--row", "names", multiple=True, default=["diffknn"], metavar="'NAME KEY=VALUE ...'")
def main(lab: Lab, names: tuple[str, ...]) -> None:
    """Fit and calibrate in one precision, and score in either, as a saved detector may."""
    benchmark, groups = lab.benchmark, lab.benchmark.groups
    rows: list[list[object]] = [["", "fitted in", "scored in", *groups, "false alarms at 5%"]]
    with SimulatedProducts() if fastest_precision(pick_device()) == "fp32" else nullcontext():
        for name, fitted_in in product(names, PRECISIONS):
            setups = {x: setup_of(lab, f"{name} precision={x}") for x in PRECISIONS}
            fitted = lab.fitted(setups[fitted_in])
            threshold = np.quantile(lab.confs(fitted, {"val": benchmark.val})["val"], RATE)
            for scored_in, setup in setups.items():
                detector = setup.build(lab.classifier, lab.context, fitted.state)
                confs = lab.confs(detector, benchmark.test_sets)
                inside = confs[benchmark.name]
                means = [
                    float(np.mean([auroc(inside, confs[n]) for n in x])) for x in groups.values()
                ]
                rows.append([name, fitted_in, scored_in, *means, 100 * np.mean(inside < threshold)])
    lab.report(rows, sets={"train": benchmark.train, **benchmark.test_sets})
