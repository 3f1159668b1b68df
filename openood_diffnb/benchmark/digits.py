"""The demo's benchmark, made from data that ships with scikit-learn.

Digits 0 to 5 are in-distribution, 6 to 9 are near OOD, and patches of its two photos are far OOD.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
import yaml
from sklearn.datasets import load_digits, load_sample_images
from torch import Tensor, nn

from ..core.destinations import Destination
from ..core.files import write_text
from ..data.lists import write_list
from ..data.pixels import resize, to_pixels

CLASSES, SIZE, PATCH = 6, 8, 64


def write_benchmark(
    root: Path,
    name: str,
    inside: Mapping[str, tuple[Tensor, Tensor]],
    outside: Mapping[str, Tensor],
    photos: int,
) -> Path:
    """Write what `split_digits` gives and some photo patches. Returns the data set's YAML file."""
    with Destination(root, name, planned=[]) as out, out.writing() as scratch:
        _write_sets(scratch, name, inside, outside, photos)
    return root / f"{name}.yml"


def _write_sets(
    root: Path,
    name: str,
    inside: Mapping[str, tuple[Tensor, Tensor]],
    outside: Mapping[str, Tensor],
    photos: int,
) -> None:
    def entry(list_name: str, pixels: Tensor, labels: list[int]) -> dict[str, str]:
        write_list(root / "lists" / f"{list_name}.txt", root / "images", list_name, pixels, labels)
        return {"data_dir": "images", "imglist_pth": f"lists/{list_name}.txt"}

    train_pixels, train_labels = inside["train"]
    dataset = {
        "name": name,
        "num_classes": int(train_labels.max()) + 1,
        "image_size": train_pixels.shape[-1],
        "normalization_type": "half",
        **{split: entry(split, x, y.tolist()) for split, (x, y) in inside.items()},
    }
    patches = photo_patches(photos, train_pixels.shape[-1])
    listed = {
        k: entry(f"ood_{k}", x, [-1] * len(x)) for k, x in {**outside, "photos": patches}.items()
    }
    groups = {"nearood": "digits6to9", "farood": "photos"}
    grouped = {group: {"datasets": [name], name: listed[name]} for group, name in groups.items()}
    config = {"dataset": dataset, "ood_dataset": {"val": listed["val"], **grouped}}
    write_text(root / f"{name}.yml", yaml.safe_dump(config, sort_keys=False))


def split_digits(
    pixels: Tensor, labels: Tensor
) -> tuple[dict[str, tuple[Tensor, Tensor]], dict[str, Tensor]]:
    """Split shuffled digits: 0 to 5 into 60% train, 10% val and 30% test; the rest 20% and 80%."""
    known, unknown = torch.where(labels < CLASSES)[0], pixels[labels >= CLASSES]
    parts = known.tensor_split([len(known) * 6 // 10, len(known) * 7 // 10])
    inside = {
        s: (pixels[rows], labels[rows])
        for s, rows in zip(("train", "val", "test"), parts, strict=True)
    }
    val, test = unknown.tensor_split([len(unknown) // 5])
    return inside, {"val": val, "digits6to9": test}


def photo_patches(count: int, size: int) -> Tensor:
    random = np.random.RandomState(0)
    photos = [torch.tensor(photo).permute(2, 0, 1) for photo in load_sample_images().images]
    patches = []
    for number in range(count):
        photo = photos[number % len(photos)]
        top, left = (random.randint(side - PATCH) for side in photo.shape[1:])
        patches.append(photo[:, top : top + PATCH, left : left + PATCH] / 255)
    return to_pixels(resize(torch.stack(patches), (size, size)))


def _digit_splits() -> tuple[dict[str, tuple[Tensor, Tensor]], dict[str, Tensor]]:
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    pixels = to_pixels(torch.tensor(digits.images[order] / 16))[:, None].expand(-1, 3, -1, -1)
    return split_digits(pixels, torch.tensor(digits.target[order]))


def write_digits(root: Path) -> Path:
    return write_benchmark(root, "digits", *_digit_splits(), photos=200)


def classifier() -> nn.Module:
    """Train a small convolutional network on the digits, which takes a few seconds."""
    pixels, labels = _digit_splits()[0]["train"]
    torch.manual_seed(0)
    net = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 64, 3, 2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * SIZE**2, 64), nn.ReLU(), nn.Linear(64, CLASSES)),
    )
    optimizer = torch.optim.AdamW(net.parameters(), 2e-3)
    for rows in torch.randint(len(pixels), (300, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(pixels[rows] / 127.5 - 1), labels[rows]).backward()
        optimizer.step()
    return net.eval()
