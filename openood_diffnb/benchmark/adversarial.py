"""The adversarial test sets of the DiffNB paper (A.6), as ordinary OpenOOD image lists."""

from pathlib import Path

import numpy as np
import torch
import yaml
from scipy.optimize import differential_evolution
from torch import Tensor, nn

from ..detectors.classifier import TorchClassifier
from ..errors import DiffNBError
from ..images import to_pixels
from ..runtime import shared_map
from ..storage import write_text
from .datasets import Benchmark
from .evaluation import wrap_networks
from .lists import write_list

PGD_RADIUS, PGD_STEP, PGD_STEPS = 8 / 255, 2 / 255, 10
PIXELS, GENERATIONS, POPULATION = 10, 10, 10


def pgd(classifier: TorchClassifier, pixels: Tensor, labels: Tensor, seed: int) -> Tensor:
    """Untargeted L-infinity PGD from a random start (Madry et al. 2018), by Foolbox."""
    try:
        import foolbox
    except ImportError as error:
        raise DiffNBError("PGD needs Foolbox; install this package's `attacks` extra") from error
    statistics = {key: list(values) for key, values in vars(classifier.normalization).items()}
    model = foolbox.PyTorchModel(
        classifier.net, (0, 1), classifier.device, {**statistics, "axis": -3}
    )
    attack = foolbox.attacks.LinfPGD(abs_stepsize=PGD_STEP, steps=PGD_STEPS)
    torch.manual_seed(seed)
    images, targets = pixels.to(classifier.device) / 255, labels.to(classifier.device)
    return to_pixels(attack(model, images, targets, epsilons=PGD_RADIUS)[1]).cpu()


def one_pixel(classifier: TorchClassifier, image: Tensor, label: int, seed: int) -> Tensor:
    """Repaint `PIXELS` pixels by differential evolution (Su et al. 2019), until the class changes.

    torchattacks, which the paper used, rounds a population of 10 up to one candidate per
    coordinate, which is 50. So does this.
    """
    size = image.shape[-1]

    def painted(candidates: np.ndarray) -> Tensor:
        values = torch.from_numpy(candidates.T.reshape(-1, PIXELS, 5).round()).long()
        copies = image.repeat(len(values), 1, 1, 1)
        for spot in values.unbind(1):
            copies[torch.arange(len(values)), :, spot[:, 0], spot[:, 1]] = spot[:, 2:].byte()
        return copies

    def logits(candidates: np.ndarray) -> Tensor:
        return classifier.outputs(painted(candidates), "logits")[0].cpu()

    bounds = ([(0, size - 1)] * 2 + [(0, 255)] * 3) * PIXELS
    result = differential_evolution(
        lambda candidates: logits(candidates).double().log_softmax(1)[:, label].numpy(),
        bounds,
        maxiter=GENERATIONS,
        popsize=max(1, POPULATION // len(bounds)),
        recombination=1,
        tol=0,
        atol=-1,
        callback=lambda best, convergence: bool(logits(best).argmax() != label),
        polish=False,
        init="random",
        updating="deferred",
        vectorized=True,
        rng=seed,
    )
    return painted(result.x)[0]


def write_adversarial_sets(
    benchmark: Benchmark, net: nn.Module, count: int, seed: int, out: Path
) -> Path:
    """Attack `count` ID test images, successfully or not.

    Returns a config that makes the two sets the benchmark's only OOD test sets.
    """
    classifier = wrap_networks({"": net}, benchmark)[""]
    images = benchmark.test.spread(count)
    labels = torch.tensor(images.labels)

    def pgd_chunk(rows: range) -> Tensor:
        return pgd(classifier, images.read(rows), labels[list(rows)], seed + rows.start)

    def one_pixel_chunk(rows: range) -> Tensor:
        (row,) = rows
        return one_pixel(classifier, images.read(rows)[0], images.labels[row], seed + row)[None]

    entries = {}
    for name, work, chunk in (
        ("pgd", pgd_chunk, classifier.max_batch),
        ("onepixel", one_pixel_chunk, 1),
    ):
        attacked = torch.cat(list(shared_map(work, len(images), chunk, name)))
        listing = out.resolve() / f"test_{name}.txt"
        write_list(listing, out, name, attacked, [-1] * len(attacked))
        entries[name] = {"data_dir": str(out.resolve()), "imglist_pth": str(listing)}
    groups = {"nearood": {"datasets": list(entries), **entries}, "farood": {"datasets": []}}
    write_text(out / "adversarial.yml", yaml.safe_dump({"ood_dataset": groups}, sort_keys=False))
    return out / "adversarial.yml"
