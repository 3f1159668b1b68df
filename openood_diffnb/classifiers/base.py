"""The user's classifier, as the detectors see it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..core.hashing import digest

# Pixels per forward pass: 64 CIFAR images on a CPU, 4,096 on a GPU.
CPU_PIXEL_BUDGET, GPU_PIXEL_BUDGET = 2**16, 2**22


class Classifier(ABC):
    """Maps float images in [0, 1] to named outputs, each flattened to one vector per image.

    The outputs are `logits`, `feature` (the input of the last layer) and, from fine to coarse,
    `feature1`, `feature2` and so on.
    """

    size: int
    device: torch.device

    @abstractmethod
    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        """The outputs for a batch that fits in memory."""

    @abstractmethod
    def fingerprint(self, names: Sequence[str]) -> str:
        """A hash that changes whenever the named outputs might."""

    def outputs(self, images: Tensor, *names: str) -> list[Tensor]:
        """The named outputs for uint8 images, or floats in [0, 1], in a batch of any size."""
        with torch.no_grad():
            pieces = (piece.to(self.device) for piece in images.split(self.max_batch))
            results = [self.run(x / 255 if x.dtype == torch.uint8 else x, names) for x in pieces]
        return [torch.cat(column).float() for column in zip(*results, strict=True)]

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The most likely class, and its softmax probability."""
        belief, pred = self.outputs(images, "logits")[0].softmax(1).max(1)
        return pred, belief

    @property
    def max_batch(self) -> int:
        budget = GPU_PIXEL_BUDGET if self.device.type == "cuda" else CPU_PIXEL_BUDGET
        return max(4, budget // self.size**2)

    def trial(self, *names: str) -> list[Tensor]:
        """The outputs for two fixed images of noise, which shows early that they exist."""
        random = torch.Generator().manual_seed(0)
        return self.outputs(torch.rand(2, 3, self.size, self.size, generator=random), *names)

    @cached_property
    def classes(self) -> int:
        return self.trial("logits")[0].shape[1]


@dataclass(frozen=True)
class Outputs:
    """Some outputs of a classifier: the logits, and any others."""

    classifier: Classifier
    names: tuple[str, ...]

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.names, self.classifier.fingerprint(self.names))

    def __call__(self, images: Tensor) -> list[Tensor]:
        return self.classifier.outputs(images, *self.names)
