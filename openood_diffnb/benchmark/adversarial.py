"""The adversarial test sets of the DiffNB paper (A.6), as ordinary OpenOOD image lists."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
import yaml
from scipy.optimize import differential_evolution
from torch import Tensor, nn

from ..classifiers.models import Model
from ..classifiers.network import TorchClassifier
from ..core.batching import Batching
from ..core.destinations import Destination
from ..core.errors import DiffNBError
from ..core.files import write_text
from ..core.processes import is_main
from ..data.images import OOD
from ..data.lists import write_list
from ..data.pixels import to_pixels
from .datasets import Benchmark
from .evaluation import suited_to, wrap_model

CONFIG_FILE = "adversarial.yml"
PGD_RADIUS, PGD_STEP, PGD_STEPS = 8 / 255, 2 / 255, 10
PIXELS, GENERATIONS, POPULATION = 10, 10, 10


class _Logits(nn.Module):
    def __init__(self, classifier: TorchClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier.run(images, ["logits"])[0]


def pgd(classifier: TorchClassifier, pixels: Tensor, labels: Tensor, seed: int) -> Tensor:
    """Untargeted L-infinity PGD from a random start (Madry et al. 2018), by Foolbox."""
    try:
        import foolbox
    except ImportError as error:
        raise DiffNBError("PGD needs Foolbox; install this package's `attacks` extra") from error
    model = foolbox.PyTorchModel(_Logits(classifier).eval(), (0, 1), classifier.device)
    attack = foolbox.attacks.LinfPGD(abs_stepsize=PGD_STEP, steps=PGD_STEPS)
    torch.manual_seed(seed)
    images, targets = pixels.to(classifier.device) / 255, labels.to(classifier.device)
    return to_pixels(attack(model, images, targets, epsilons=PGD_RADIUS)[1]).cpu()


def one_pixel(classifier: TorchClassifier, image: Tensor, label: int, seed: int) -> Tensor:
    """Repaint `PIXELS` pixels by differential evolution (Su et al. 2019), until the class changes.

    torchattacks, which the paper used, rounds a population of 10 up to one candidate per
    coordinate, which is 50. So does this.
    """

    def painted(candidates: np.ndarray) -> Tensor:
        values = torch.from_numpy(candidates.T.reshape(-1, PIXELS, 5).round()).long()
        copies = image.repeat(len(values), 1, 1, 1)
        for spot in values.unbind(1):
            copies[torch.arange(len(values)), :, spot[:, 0], spot[:, 1]] = spot[:, 2:].byte()
        return copies

    def logits(candidates: np.ndarray) -> Tensor:
        return classifier.outputs(painted(candidates), "logits")[0].cpu()

    bounds = ([(0, side - 1) for side in image.shape[1:]] + [(0, 255)] * 3) * PIXELS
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
    benchmark: Benchmark,
    model: Model,
    count: int,
    seed: int,
    out: Path,
    batch_size: int | None = None,
) -> Path:
    """Attack `count` ID test images, successfully or not.

    Returns a config that makes the two sets the benchmark's only OOD test sets.
    """
    benchmark = suited_to(benchmark, {"": model})
    if not isinstance(classifier := wrap_model(model, benchmark, batch_size), TorchClassifier):
        raise DiffNBError("PGD needs a PyTorch module, not a script or a graph")
    classifier.net.requires_grad_(False)  # only the images' gradients are needed
    batching = Batching(classifier.max_batch, classifier.device)
    images = benchmark.test.spread(count)
    labels = torch.tensor(images.labels)

    def pgd_chunk(pixels: Tensor, rows: range) -> Tensor:
        return batching.map(
            lambda x, y: [pgd(classifier, x, y, seed + rows.start)], pixels, labels[list(rows)]
        )[0]

    def one_pixel_chunk(pixels: Tensor, rows: range) -> Tensor:
        (row,) = rows
        return one_pixel(classifier, pixels[0], int(labels[row]), seed + row)[None]

    attacks = {"pgd": (pgd_chunk, classifier.max_batch), "onepixel": (one_pixel_chunk, 1)}
    planned = [CONFIG_FILE, *(x for name in attacks for x in (f"{name}/", f"test_{name}.txt"))]
    inputs = [benchmark.test.source(row) for row in range(len(benchmark.test))]
    claim = Destination(out, "attack", planned, map(str, inputs)) if is_main() else nullcontext()
    with claim as destination:
        attacked = {
            name: images.map_rows(work, name, chunk) for name, (work, chunk) in attacks.items()
        }
        if destination:
            _write_sets(attacked, destination)
    return out / CONFIG_FILE


def _write_sets(attacked: dict[str, Tensor], out: Destination) -> None:
    root, entries = out.folder.resolve(), {}
    with out.writing() as scratch:
        for name, pixels in attacked.items():
            write_list(scratch / f"test_{name}.txt", scratch, name, pixels, [OOD] * len(pixels))
            entries[name] = {"data_dir": str(root), "imglist_pth": str(root / f"test_{name}.txt")}
        groups = {"nearood": {"datasets": list(entries), **entries}, "farood": {"datasets": []}}
        write_text(scratch / CONFIG_FILE, yaml.safe_dump({"ood_dataset": groups}, sort_keys=False))
