import copy
import resource
import tempfile
from pathlib import Path
from typing import Any

import click
import torch
from diffusers import DDIMScheduler

from openood_diffnb.benchmark.scoring import Scorer
from openood_diffnb.detectors.base import Detector
from openood_diffnb.diffusion.denoiser import Denoiser
from openood_diffnb.diffusion.loading import PUBLIC_CIFAR10, save_denoiser
from openood_diffnb.diffusion.recipe import build_denoiser, load_recipe
from openood_diffnb.diffusion.training import Training
from openood_diffnb.runtime import pick_device

from .lab import Lab, empty_cache, experiment, seconds

PAPER_PASSES, REPEATS = 120, 4


@torch.no_grad()
def plain_loop(unet: Any, x: torch.Tensor) -> float:
    """The paper's 120 float32 passes per image, with nothing but diffusers."""
    scheduler = DDIMScheduler(clip_sample=False)
    scheduler.set_timesteps(50)
    x = x.repeat(REPEATS, 1, 1, 1)
    labels = torch.zeros(len(x), dtype=torch.long, device=x.device)
    for t in range(300, 0, -20):
        eps = 3 * unet(x, t, labels).sample - 2 * unet(x, t, labels + 1).sample
        x = scheduler.step(eps, t, x).prev_sample
    return x.sum().item()


def warm_up(detector: Detector[Any], count: int) -> None:
    """Run each batch size that `count` images will bring, so that compilation is not timed."""
    side = detector.classifier.size
    for size in {min(count, detector.chunk_size), count % detector.chunk_size} - {0}:
        detector(torch.randint(256, (size, 3, side, side), dtype=torch.uint8))


def training_rates(lab: Lab, denoiser: Denoiser, steps: int, folder: Path) -> list[float]:
    """Images per second of a plain float32 training loop, and of ours."""
    recipe = load_recipe(
        overrides={k: v for k, v in lab.assignments.items() if k in ("batch_size", "compile")}
    )
    unet = copy.deepcopy(denoiser.unet).train()
    optimizer = torch.optim.AdamW(unet.parameters())
    train = lab.benchmark.train.spread(1000)
    training = Training(denoiser, recipe, train, train, folder)

    def plain_step() -> float:
        x = torch.randn(recipe.batch_size, *denoiser.shape, device=unet.device)
        loss = (unet(x, 300, x.new_zeros(len(x)).long()).sample - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    rates = []
    for step in (plain_step, training.train_step):
        step()
        rates.append(steps * recipe.batch_size / sum(seconds(step) for _ in range(steps)))
    return rates


@experiment(limit=4)
@click.option("--training-steps", type=click.IntRange(0), default=0, help="Also time training.")
def main(lab: Lab, training_steps: int) -> None:
    """Throughput beside a plain loop over the same UNet, file reading included.

    --limit is the plain loop's number of images; a faster detector gets more. `diffnb` is timed
    with an untrained label table, which costs what a trained one does.
    """
    count, lab.limit = lab.limit or 1, None
    benchmark, base = lab.benchmark, lab.denoiser_source or PUBLIC_CIFAR10
    labelled = build_denoiser(
        load_recipe(overrides={"pretrained": base}), benchmark.dataset.num_classes, None
    )
    labelled.eval().to(pick_device())
    x = labelled.encode(benchmark.test.read(range(count)))
    with torch.no_grad():
        labelled.unet(x, 1, x.new_zeros(count).long())  # warm up
    plain = count / seconds(lambda: plain_loop(labelled.unet, x))
    rows: list[list[object]] = [["", "images", "images/s", "times the plain loop"]]
    rows.append([f"plain loop, {PAPER_PASSES} passes", count, f"{plain:.4f}", 1.0])
    with tempfile.TemporaryDirectory() as folder:
        save_denoiser(labelled, Path(folder, "labelled"))
        for name, factor in (("diffnb_paper", 1), ("diffnb", 6), ("diffknn", 250)):
            detector = lab.detector(
                name, denoiser=base if name == "diffknn" else f"{folder}/labelled"
            )
            detector.keep_work = False
            images = benchmark.test.spread(count * factor)
            with empty_cache():
                warm_up(detector, len(images))
                scorer = Scorer(detector)
                scorer.score(images)
            rate = scorer.computed / scorer.seconds
            rows.append([name, len(images), f"{rate:.4f}", rate / plain])
            del detector, scorer
        if training_steps:
            theirs, ours = training_rates(lab, labelled, training_steps, Path(folder, "training"))
            rows += [
                ["training, plain", "", theirs, 1.0],
                ["training, ours", "", ours, ours / theirs],
            ]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    lab.report([*rows, [f"on {pick_device()}; peak memory {peak:.1f} GB", "", "", ""]])
