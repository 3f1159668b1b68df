import tempfile
from pathlib import Path

import click
import numpy as np
import torch
import yaml
from PIL import Image
from torch import nn

from openood_diffnb.core.files import write_text
from openood_diffnb.core.prefetch import ahead

from ..lab import Lab, empty_cache, experiment
from .commands import diffnb_command, measure

SIDE, TEST_IMAGES, TRAINING_STEPS = 224, 500, 10


def tiny_network(classes: int = 1000) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.AvgPool2d(32), nn.Flatten(), nn.Linear(147, 128), nn.ReLU(), nn.Linear(128, classes)
    )


def write_picture(root: Path, folder: str, number: int, classes: int) -> str:
    """A JPEG of smooth colours, mostly its class's. Returns its line in a list."""
    label = number % classes
    path = root / folder / f"{label:04d}" / f"{number}.jpg"
    if not path.exists():
        own, shared = (
            np.random.default_rng([len(folder), seed, kind]).random((7, 7, 3))
            for kind, seed in enumerate((number, label))
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((55 * own + 200 * shared).astype(np.uint8)).resize(
            (SIDE, SIDE), Image.Resampling.BILINEAR
        ).save(path)
    return f"{path.relative_to(root)} {label}\n"


def write_set(root: Path, folder: str, count: int, classes: int) -> dict[str, str]:
    lines = ahead(lambda number: write_picture(root, folder, number, classes), range(count))
    write_text(root / f"{folder}.txt", "".join(lines))
    return {"data_dir": ".", "imglist_pth": f"{folder}.txt"}


@experiment()
@click.option(
    "--images", "counts", type=click.IntRange(1000), multiple=True, default=(10_000, 100_000)
)
def main(lab: Lab, counts: tuple[int, ...]) -> None:
    """Time and peak memory of `fit`, `eval` and `train` on ever more generated 224-pixel JPEGs.

    There are 1,000 classes. The network is tiny, so that reading and bookkeeping show.
    """
    rows: list[list[object]] = [["", "training images", "seconds", "peak GB"]]
    network = ["--classifier", f"{__name__}:tiny_network"]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        test, ood = (write_set(root, name, TEST_IMAGES, 1000) for name in ("test", "ood"))
        for count in sorted(counts):
            dataset = {
                "name": "generated",
                "num_classes": 1000,
                "image_size": SIDE,
                "normalization_type": "half",
            }
            lists = {"train": write_set(root, "train", count, 1000), "val": test, "test": test}
            config = {
                "dataset": dataset | lists,
                "ood_dataset": {"nearood": {"datasets": ["ood"], "ood": ood}},
            }
            write_text(root / "data.yml", yaml.safe_dump(config))
            data = ["--id", root / "data.yml", "--data-root", root]
            commands: dict[str, list[object]] = {
                "fit": ["--images", root / "train", *network, "--normalization=half"],
                "eval": [*data, *network, "--postprocessor=diffnb"],
                "train": [*data, f"--set=steps={TRAINING_STEPS}", "--set=grid_images=0"],
            }
            for name, arguments in commands.items():
                with empty_cache():
                    cost = measure(
                        diffnb_command(name, *arguments, "--out", root / f"{name}{count}")
                    )
                rows.append([name, f"{count:,}", round(cost.seconds), cost.gigabytes])
    lab.report(rows)
