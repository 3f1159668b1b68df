"""Gaussian noise that belongs to an image, whichever batch the image arrives in."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.hashing import image_digests


def image_generators(pixels: Tensor, seed: int, stream: int = 0) -> list[np.random.RandomState]:
    """One generator per image, seeded by its pixels. `RandomState`'s output never changes."""
    return [
        np.random.RandomState([seed, stream, *np.frombuffer(name, "<u4")])
        for name in image_digests(pixels)
    ]


class Noise:
    """Each call draws the next noise of every generator, as one batch."""

    def __init__(
        self,
        generators: Sequence[np.random.RandomState],
        shape: Sequence[int],
        device: torch.device,
    ) -> None:
        self.generators, self.shape, self.device = generators, tuple(shape), device

    def __call__(self) -> Tensor:
        draws = np.stack([generator.standard_normal(self.shape) for generator in self.generators])
        return torch.from_numpy(draws).float().to(self.device)
