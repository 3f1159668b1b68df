"""The denoiser that minimises the training loss on a finite set of images."""

from functools import cached_property

import torch
from torch import Tensor

from ..core.hashing import digest
from ..diffusion.schedule import Schedule
from ..networks import Card
from .base import Denoiser

EXACT = "exact"
MAX_SIDE = 32  # larger images are shrunk to this
MAX_WEIGHTS = 2**24  # held in memory at once


def describe_exact(count: int) -> str:
    return f"exact denoiser (a closed form over {count:,} training images, not a trained network)"


class ExactDenoiser(Denoiser):
    """x0(x_t, y) = sum_i softmax_i(-|x_t - sqrt(abar) x_i|^2 / (2 (1 - abar))) x_i.

    The sum is over the images of class y (Karras et al. 2022, appendix B.3). "No class", and a
    class without images, stand for all of them. A sampler run on it ends on one of the images.
    """

    images: Tensor
    lengths: Tensor

    def __init__(self, pixels: Tensor, labels: Tensor, classes: int) -> None:
        _, channels, height, width = pixels.shape
        shape = (channels, height, width)
        super().__init__(Schedule.linear(), shape, classes + 1, Card(classes=classes), EXACT)
        images = pixels[labels.argsort(stable=True)].flatten(1).float().div_(127.5).sub_(1)
        self.register_buffer("images", images)
        self.register_buffer("lengths", torch.linalg.vector_norm(images, dim=1).square())
        ends = labels.bincount(minlength=classes).cumsum(0).tolist()
        self._spans = {y: slice(*s) for y, s in enumerate(zip([0, *ends], ends)) if s[0] < s[1]}  # noqa: B905

    @property
    def max_batch(self) -> int:
        return self.limited(min(512, MAX_WEIGHTS // max(1, len(self.images))))

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.images, self.shape, [(y, s.stop) for y, s in self._spans.items()])

    @property
    def description(self) -> str:
        return describe_exact(len(self.images))

    def predict(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        flat = x.flatten(1)
        signal, spread = self.schedule.scales(times, flat)
        noise = flat.new_empty(*labels.shape, flat.shape[1])
        for label in labels.unique().tolist():
            span = self._spans.get(label, slice(None))
            for places in (labels == label).nonzero().split(self.max_batch):
                rows, columns = places.T
                a, s = signal[rows], spread[rows]
                closeness = flat[rows] @ self.images[span].T - a / 2 * self.lengths[span]
                weights = (closeness * a / s**2).softmax(1)
                weights[weights < 1e-12] = 0  # subnormal numbers would slow the product down
                noise[rows, columns] = (flat[rows] - a * (weights @ self.images[span])) / s
        return noise.unflatten(2, self.shape)
