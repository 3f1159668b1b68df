import copy
import tempfile
from pathlib import Path
from typing import Any

import click
import torch
from diffusers import DDIMScheduler

from openood_diffnb.core.cache import Cache
from openood_diffnb.core.execution import pick_device
from openood_diffnb.denoisers.unet import UNetDenoiser
from openood_diffnb.detectors.base import Detector
from openood_diffnb.detectors.scoring import Scorer
from openood_diffnb.training.building import build_denoiser
from openood_diffnb.training.denoising import DenoiserTraining
from openood_diffnb.training.recipe import load_recipe

from ..comparison import setup_of
from ..lab import PUBLIC_CIFAR10, Lab, experiment, seconds

PAPER_PASSES, REPEATS, PLAIN_BATCH = 120, 4, 4
DEFAULT = ("knn=4000", "diffnb=4000", "diffknn=4000")


@torch.no_grad()
def plain_loop(unet: Any, images: torch.Tensor) -> float:
    """The paper's 120 float32 passes per image, with nothing but diffusers."""
    scheduler, total = DDIMScheduler(clip_sample=False), 0.0
    scheduler.set_timesteps(50)
    for x in images.repeat(REPEATS, 1, 1, 1).split(REPEATS * PLAIN_BATCH):
        labels = torch.zeros(len(x), dtype=torch.long, device=x.device)
        for t in range(300, 0, -20):
            eps = 3 * unet(x, t, labels).sample - 2 * unet(x, t, labels + 1).sample
            x = scheduler.step(eps, t, x).prev_sample
        total += x.sum().item()
    return total


def warm_up(detector: Detector[Any], count: int) -> None:
    """Run each batch size that `count` images will bring, so that compilation is not timed."""
    for size in {min(count, detector.chunk_size), count % detector.chunk_size} - {0}:
        detector(torch.randint(256, (size, 3, *detector.classifier.shape), dtype=torch.uint8))


def training_rates(lab: Lab, denoiser: UNetDenoiser, steps: int, folder: Path) -> list[float]:
    """Images per second of a plain float32 training loop, and of ours."""
    recipe = load_recipe(
        overrides={k: v for k, v in lab.assignments.items() if k in ("batch_size", "compile")}
    )
    unet = copy.deepcopy(denoiser.unet).train()
    optimizer = torch.optim.AdamW(unet.parameters())
    train = lab.benchmark.train.spread(1000)
    training = DenoiserTraining(denoiser, recipe, train, train, folder)

    def plain_step() -> float:
        x = torch.randn(recipe.batch_size, *denoiser.shape, device=unet.device)
        loss = (unet(x, 300, x.new_zeros(len(x)).long()).sample - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    rates = []
    for step in (plain_step, lambda: training.train_step(training.examples.batch(training.step))):
        step()
        rates.append(steps * recipe.batch_size / sum(seconds(step) for _ in range(steps)))
    return rates


@experiment(limit=16)
@click.option(
    "--detector", "sizes", multiple=True, default=DEFAULT, show_default=True, metavar="NAME=IMAGES"
)
@click.option("--training-steps", type=click.IntRange(0), default=0, help="Also time training.")
def main(lab: Lab, sizes: tuple[str, ...], training_steps: int) -> None:
    """Throughput beside a plain loop over the paper's UNet, file reading and storing included.

    --limit is the plain loop's number of images. Its label table is untrained, which costs what a
    trained one does.
    """
    count, lab.limit = lab.limit or 1, None
    benchmark, base = lab.benchmark, lab.denoiser_source or PUBLIC_CIFAR10
    recipe = load_recipe(overrides={"pretrained": base})
    labelled = build_denoiser(recipe, benchmark.dataset.num_classes, None).eval().to(pick_device())
    x = labelled.encode(benchmark.test.read(range(count)))
    with torch.no_grad():
        labelled.unet(x, 1, x.new_zeros(count).long())  # warm up
    plain = count / seconds(lambda: plain_loop(labelled.unet, x))
    rows: list[list[object]] = [["", "images", "ms an image", "times the plain loop"]]
    rows.append([f"plain loop, {PAPER_PASSES} passes", count, 1000 / plain, 1.0])
    for name, _, most in (size.rpartition("=") for size in sizes):
        detector, images = lab.fitted(setup_of(lab, name)), benchmark.test.spread(int(most))
        warm_up(detector, len(images))
        with tempfile.TemporaryDirectory() as empty:
            scorer = Scorer(detector, Cache(Path(empty)))
            scorer.score(images)
        rate = scorer.computed / scorer.seconds
        rows.append([name, len(images), 1000 / rate, rate / plain])
    if training_steps:
        with tempfile.TemporaryDirectory() as folder:
            theirs, ours = training_rates(lab, labelled, training_steps, Path(folder))
        rows.append(["training, plain", "", 1000 / theirs, 1.0])
        rows.append(["training, ours", "", 1000 / ours, ours / theirs])
    lab.report(rows)
