"""The user's classifier, as the detectors see it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..core.batching import Batching
from ..core.errors import DiffNBError
from ..core.hashing import digest
from ..data.cropping import Shape, Size, as_shape

# Pixels per forward pass: 64 CIFAR images on a CPU, and up to 4,096 on a GPU.
CPU_PIXEL_BUDGET, GPU_PIXEL_BUDGET = 2**16, 2**22
LUMA = (0.299, 0.587, 0.114)  # how Pillow makes an image grey


def two_classes(logit: Tensor) -> Tensor:
    """One logit for each image as two, with the same probabilities."""
    half = logit.reshape(-1, 1) / 2
    return torch.cat([-half, half], 1)


class MissingOutput(DiffNBError):
    @classmethod
    def of(cls, name: str, found: Sequence[str]) -> MissingOutput:
        advice = (
            "; name the layer before its head with --feature-layer, or use a postprocessor that "
            "needs only the logits: msp, energy, or diffnb with space=logits"
        )
        message = f"the classifier has no `{name}`, only {', '.join(found)}"
        return cls(message + advice * (name == "feature"))


class Classifier(ABC):
    """Maps float images in [0, 1] to named outputs, each flattened to one vector per image.

    The outputs are `logits`, `feature` (the input of the last layer) and, from fine to coarse,
    `feature1`, `feature2` and so on. `texture` and `content` summarise its inner maps.
    """

    def __init__(self, size: Size, device: torch.device, batch_size: int | None) -> None:
        self.shape: Shape = as_shape(size)
        self.device, self.batch_size = device, batch_size
        budget = GPU_PIXEL_BUDGET if device.type == "cuda" else CPU_PIXEL_BUDGET
        self.max_batch = self._limited(max(4, budget // math.prod(self.shape)))
        # The most images to hold as floats at once, whatever else a detector does with them.
        self.max_chunk = self._limited(max(4, GPU_PIXEL_BUDGET // math.prod(self.shape)))
        self._batching = Batching(self.max_batch, device)
        self._trials: dict[tuple[str, ...], list[Tensor]] = {}

    def _limited(self, images: int) -> int:
        return min(images, self.batch_size or images)

    @abstractmethod
    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        """The outputs for a batch that fits in memory."""

    @abstractmethod
    def fingerprint(self, names: Sequence[str]) -> str:
        """A hash that changes whenever the named outputs might."""

    def outputs(self, images: Tensor, *names: str) -> list[Tensor]:
        """The named outputs for uint8 images, or floats in [0, 1], in a batch of any size."""

        def run(piece: Tensor) -> list[Tensor]:
            x = piece.to(self.device)
            return [y.float() for y in self.run(x / 255 if x.dtype == torch.uint8 else x, names)]

        with torch.no_grad():
            return self._batching.map(run, images)

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The most likely class, and its softmax probability."""
        belief, pred = self.outputs(images, "logits")[0].softmax(1).max(1)
        return pred, belief

    def trial(self, *names: str) -> list[Tensor]:
        """The outputs for two fixed images of noise, which shows early that they exist."""
        if names not in self._trials:
            noise = torch.rand(2, 3, *self.shape, generator=torch.Generator().manual_seed(0))
            self._trials[names] = self.outputs(noise, *names)
        return self._trials[names]

    def has(self, *names: str) -> bool:
        try:
            return bool(self.trial(*names))
        except MissingOutput:
            return False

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

    @property
    def widths(self) -> list[int]:
        return [output.shape[1] for output in self.classifier.trial(*self.names)]

    def __call__(self, images: Tensor) -> list[Tensor]:
        return self.classifier.outputs(images, *self.names)
