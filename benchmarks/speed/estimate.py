import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import torch
from torchvision.models import resnet18, resnet50

from openood_diffnb.benchmark.boards import boards
from openood_diffnb.benchmark.datasets import load_benchmark
from openood_diffnb.benchmark.evaluation import wrap_model
from openood_diffnb.classifiers.loading import load_model
from openood_diffnb.classifiers.resnet import ResNet18
from openood_diffnb.data.lists import read_list
from openood_diffnb.detectors.scoring import Scorer, fit

from ..comparison import setup_of
from ..lab import Lab, experiment, seconds
from .scale import write_set

METHODS = ("msp", "knn", "diffnb", "diffknn")
NETWORKS = {
    "cifar10": partial(ResNet18, 10),
    "cifar100": partial(ResNet18, 100),
    "imagenet200": partial(resnet18, num_classes=200),
    "imagenet": resnet50,
}
IMAGENET_CLASS_SIZE = 1300


@experiment(limit=20)
@click.option(
    "--board", "names", type=click.Choice(list(NETWORKS)), multiple=True, default=list(NETWORKS)
)
def main(lab: Lab, names: tuple[str, ...]) -> None:
    """Estimate each board's hours for one seed, from generated JPEGs and an untrained network.

    That is the time to score an image, times the test images and the training images used.
    """
    rows: list[list[object]] = [["Estimated hours", "test images", *METHODS]]
    with tempfile.TemporaryDirectory() as scratch:
        listed = Path(scratch, write_set(Path(scratch), "few", lab.limit or 1, 2)["imglist_pth"])
        for name in names:
            board, benchmark, costs = boards()[name], load_benchmark(name, Path()), []
            classifier = wrap_model(load_model(NETWORKS[name]()), benchmark)
            few = read_list(listed, Path(scratch), benchmark.crop, 2)
            count = board.train_size or IMAGENET_CLASS_SIZE * classifier.classes
            whole = replace(few, sources=range(count), names=[], labels=None, lines=())
            for method in METHODS:
                setup = setup_of(lab, method).at({})
                detector = fit(setup.build(classifier, benchmark.context()), few)
                if "steady" in detector.state:  # a trained network keeps all of diffknn's looks
                    detector.state["steady"] = torch.ones_like(detector.state["steady"])
                bank = detector.reference_images(whole)
                costs.append(
                    (len(bank or ()), seconds(partial(Scorer(detector).score, few)) / len(few))
                )
            for shifted in dict.fromkeys((0, sum(board.shifted_sizes.values()))):
                tests = sum(board.sizes.values()) + shifted
                hours = (f"{(used + tests) * each / 3600:.1f}" for used, each in costs)
                rows.append([name + " (full spectrum)" * bool(shifted), f"{tests:,}", *hours])
    lab.report(rows)
