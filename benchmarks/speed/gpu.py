import copy
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import torch

from openood_diffnb.classifiers.network import TorchClassifier
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.core.batching import PeakMemory
from openood_diffnb.core.execution import Execution, fastest_precision, pick_device
from openood_diffnb.data.images import ImageSet
from openood_diffnb.data.normalization import KNOWN
from openood_diffnb.data.pixels import resize, to_pixels
from openood_diffnb.detectors.base import Context
from openood_diffnb.detectors.scoring import fit
from openood_diffnb.training.building import build_denoiser
from openood_diffnb.training.denoising import DenoiserTraining
from openood_diffnb.training.recipe import load_recipe

from ..comparison import setup_of
from ..lab import Lab, experiment, seconds

# Each row, and how many times fewer images it is timed on.
ROWS = {
    **dict.fromkeys(
        ("msp", "energy", "knn", "diffnb", "diffknn opinion=feature", "diffknn opinion=maps"), 1
    ),
    "diffknn student=cifar10-student": 1,
    "diffknn denoiser=cifar10-small": 1,
    "diffnb_paper denoiser=exact": 8,
    "diffnb denoiser=cifar10-small": 8,
    "diffnb_paper denoiser=cifar10-small": 32,
    "condrecon denoiser=cifar10-small": 32,
}
# The largest difference from the CPU's float32 scores, as a share of their range.
TOLERANCES = {"fp32": 0.03, "fp16": 0.1, "bf16": 0.25}
TRAIN_IMAGES, TIMED_STEPS = 200, 5


def pictures(count: int, seed: int) -> torch.Tensor:
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(seed))
    return to_pixels(resize(coarse, (32, 32)))


def training_row(lab: Lab, config: str, train: ImageSet) -> list[object]:
    recipe = load_recipe([config], {k: v for k, v in lab.assignments.items() if k == "batch_size"})
    with tempfile.TemporaryDirectory() as out:
        training = DenoiserTraining(build_denoiser(recipe, 10, 32), recipe, train, train, Path(out))
    step = partial(training.train_step, training.examples.batch(0))
    step()
    with PeakMemory() as peak:
        step()
    rate = TIMED_STEPS * recipe.batch_size / sum(seconds(step) for _ in range(TIMED_STEPS))
    return [f"training {config}", training.precision, "", rate, peak.bytes / 1e9]


@experiment(limit=8192)
@click.option("--compared", type=click.IntRange(2), default=8, help="Images scored on both.")
@click.option("--row", "names", multiple=True, default=list(ROWS), type=click.Choice(list(ROWS)))
@click.option("--recipe", "recipes", multiple=True, default=("guide", "diffnb_paper"))
@click.option("--width", type=click.IntRange(1), default=64, help="Of the untrained ResNet-18.")
def main(
    lab: Lab, compared: int, names: tuple[str, ...], recipes: tuple[str, ...], width: int
) -> None:
    """Check every detector against the CPU in each precision, and record speed and memory.

    It needs no data and no download. On an accelerator the table is stored as `gpu`.
    """
    device, cpu, count = pick_device(), torch.device("cpu"), lab.limit or 1
    torch.manual_seed(0)
    net, sides = ResNet18(10, width), {}
    with torch.no_grad():
        for seed in range(20):  # gives the batch norms their statistics
            net(pictures(8, seed) / 127.5 - 1)
    for side in (cpu, device):
        sides[side] = TorchClassifier(copy.deepcopy(net).to(side), KNOWN["half"], 32)
    train = ImageSet.from_pixels(
        pictures(TRAIN_IMAGES, 0), [row % 10 for row in range(TRAIN_IMAGES)]
    )
    context, few = Context(execution=Execution(device)), pictures(compared, 1)
    halves = {"fp16", fastest_precision(device)} if device.type == "cuda" else {"bf16"}
    rows: list[list[object]] = [
        ["", "precision", "difference, % of the range", "images a second", "peak GB"]
    ]
    wrong = []
    for name in names:
        setup, many = setup_of(lab, name).at({}), pictures(max(1, count // ROWS[name]), 2)
        state = fit(setup.build(sides[device], context), train).state
        expected = setup.build(sides[cpu], replace(context, execution=Execution(cpu)), state)(few)[
            1
        ]
        for precision in ["fp32", *sorted(halves - {"fp32"})] if "cifar10" in name else ["fp32"]:
            detector = setup.assigned({"precision": precision}).build(sides[device], context, state)
            error = (
                (detector(few)[1] - expected).abs().max() / (expected.max() - expected.min())
            ).item()
            with PeakMemory() as peak:
                detector(many[: detector.chunk_size])
            rate = len(many) / seconds(partial(detector, many))
            rows.append([name, precision, 100 * error, rate, peak.bytes / 1e9])
            wrong += [f"{name} in {precision}"] * (not error <= TOLERANCES[precision])
    rows += [training_row(lab, config, train) for config in recipes]
    lab.table = lab.table or ("gpu" if device != cpu else None)
    lab.report(rows)
    if wrong:
        raise click.ClickException(f"these differ from the CPU: {', '.join(wrong)}")
