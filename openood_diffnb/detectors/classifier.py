"""The user's classifier, as the detectors see it."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import DiffNBError
from ..hashing import digest

# Pixels per forward pass: 64 CIFAR images on a CPU, 4,096 on a GPU.
CPU_PIXEL_BUDGET, GPU_PIXEL_BUDGET = 2**16, 2**22


@dataclass(frozen=True)
class Normalization:
    mean: tuple[float, ...]
    std: tuple[float, ...]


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

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that changes whenever the outputs might."""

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


class TorchClassifier(Classifier):
    """Any network that maps normalised images to logits.

    OpenOOD's forward flags are used if the network has them. Otherwise hooks find the features.
    """

    def __init__(self, net: nn.Module, normalization: Normalization, size: int) -> None:
        self.net, self.normalization, self.size = net, normalization, size
        self.device = next(net.parameters(), torch.empty(0)).device
        statistics = torch.tensor([normalization.mean, normalization.std], device=self.device)
        self._mean, self._std = statistics[..., None, None]
        self._flags = inspect.signature(net.forward).parameters
        # Channels-last is faster, but a network that calls `view` on its maps cannot take it.
        for self.layout in (torch.channels_last, torch.contiguous_format):
            try:
                self.classes = self.trial("logits")[0].shape[1]
                return
            except (RuntimeError, AssertionError, TypeError, AttributeError) as error:
                failure = error
        raise DiffNBError(
            f"the classifier does not map {size} × {size} RGB images to logits: {failure}"
        ) from failure

    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        if any(module.training for module in self.net.modules()):
            self.net.eval()
        x = self.normalize(images).contiguous(memory_format=self.layout)
        wanted = set(names) - {"logits"}
        if not wanted:
            found = {"logits": self.net(x)}
        elif wanted == {"feature"} and "return_feature" in self._flags:
            found = dict(zip(("logits", "feature"), self.net(x, return_feature=True), strict=True))
        elif "return_feature_list" in self._flags:
            found = _named(*self.net(x, return_feature_list=True))
        else:
            found = _named(*self._hooked(x, with_maps=wanted != {"feature"}))
        if missing := wanted - found.keys():
            raise DiffNBError(f"the classifier has no `{min(missing)}`, only {', '.join(found)}")
        return [found[name].flatten(1) for name in names]

    def normalize(self, images: Tensor) -> Tensor:
        return (images - self._mean.to(images.device)) / self._std.to(images.device)

    def _hooked(self, x: Tensor, with_maps: bool) -> tuple[Tensor, list[Tensor]]:
        """The logits; the last map of each resolution; the input of the layer that gives logits."""
        maps: dict[Sequence[int], Tensor] = {}
        features: list[Tensor] = []

        def hook(module: nn.Module, inputs: Any, output: Any) -> None:
            width = getattr(module, "out_features", getattr(module, "out_channels", None))
            if width == self.classes and isinstance(module, nn.Linear | nn.Conv2d):
                features[:] = [inputs[0].mean((2, 3)) if inputs[0].ndim == 4 else inputs[0]]
            elif with_maps and getattr(output, "ndim", 0) == 4 and min(output.shape[2:]) > 1:
                maps[tuple(output.shape[2:])] = output

        with ExitStack() as hooks:
            for module in self.net.modules():
                hooks.enter_context(module.register_forward_hook(hook))
            logits = self.net(x)
        return logits, [*maps.values(), *features] if features else []

    @cached_property
    def fingerprint(self) -> str:
        tensors = dict(self.net.named_parameters()) | dict(self.net.named_buffers())
        # The trial outputs reveal a change of code or normalisation that the weights do not.
        return digest(tensors, self.size, self.trial("logits")[0].half())


def _named(logits: Tensor, levels: Iterable[Tensor]) -> dict[str, Tensor]:
    found = {f"feature{number}": level for number, level in enumerate(levels, 1)}
    last = {"feature": found[f"feature{len(found)}"]} if found else {}
    return {"logits": logits, **found, **last}
