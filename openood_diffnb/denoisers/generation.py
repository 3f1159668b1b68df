"""Sampling, inversion and interpolation. Images go in and come out as uint8, N × 3 × H × W."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..diffusion.interpolation import slerp
from ..diffusion.noise import Noise
from ..diffusion.samplers import SamplerName, clipped, run_sampler
from .base import Denoiser


@torch.no_grad()
def travel(
    denoiser: Denoiser,
    x: Tensor,
    start: float,
    end: float,
    steps: int,
    sampler: SamplerName = "ddim",
    labels: Sequence[int] | None = None,
    guidance: float = 0,
    noise: Noise | None = None,
    clip: bool = False,
) -> Tensor:
    """Phi(x, start, end) of the DiffNB paper: denoising if `end` is lower, inversion if higher."""
    classes = None
    if labels is not None:
        count = denoiser.card.classes or denoiser.label_count
        if not all(0 <= label < count for label in labels):
            raise DiffNBError(f"the denoiser {denoiser.source} has {count} classes, counted from 0")
        classes = torch.tensor(labels, device=x.device)
    if denoiser.card.classes and (labels is None or guidance):
        denoiser.require_classes(denoiser.card.classes, with_no_class=True)
    times = denoiser.schedule.grid(start, end, steps)
    predict = denoiser.predictor(classes, guidance)
    predict = clipped(predict, denoiser.schedule) if clip else predict
    return run_sampler(sampler, predict, x, times, denoiser.schedule, noise)


def sample(
    denoiser: Denoiser,
    count: int,
    labels: Sequence[int] | None = None,
    guidance: float = 0,
    steps: int = 50,
    sampler: SamplerName = "ddim",
    seed: int = 0,
    clip: bool = True,
) -> Tensor:
    """Draw `count` images, cycling through `labels` if there are any.

    With `clip`, each step's predicted image is kept in range, as diffusers' schedulers do.
    """
    generators = [np.random.RandomState([seed, number]) for number in range(count)]
    noise = Noise(generators, denoiser.shape, denoiser.device)
    cycled = [labels[number % len(labels)] for number in range(count)] if labels else None
    last = denoiser.schedule.last
    return denoiser.decode(
        travel(denoiser, noise(), last, 0, steps, sampler, cycled, guidance, noise, clip)
    )


def invert(denoiser: Denoiser, pixels: Tensor, steps: int, sampler: SamplerName = "ddim") -> Tensor:
    """The noise that `sampler` turns into each image."""
    return travel(denoiser, denoiser.encode(pixels), 0, denoiser.schedule.last, steps, sampler)


def interpolate(
    denoiser: Denoiser,
    first: Tensor,
    second: Tensor,
    frames: int = 9,
    mode: Literal["symmetric", "asymmetric"] = "symmetric",
    steps: int = 50,
    sampler: SamplerName = "ddim",
) -> Tensor:
    """`frames` images that lead from the image `first` (3 × H × W) to `second`.

    Symmetric (DiffNB, Algorithm 5): denoise a slerp of the two inverted noises.
    Asymmetric (Algorithm 6): noise `first` to a rising timestep with the inverted noise of
    `second`, and denoise it.
    """
    last = denoiser.schedule.last
    shares = np.linspace(0, 1, frames).tolist()
    target = invert(denoiser, second[None], steps, sampler)
    if mode == "symmetric":
        origin = invert(denoiser, first[None], steps, sampler)
        noises = torch.cat([slerp(origin, target, share) for share in shares])
        return denoiser.decode(travel(denoiser, noises, last, 0, steps, sampler))
    images = []
    for share in shares:
        noisy = denoiser.schedule.add_noise(denoiser.encode(first[None]), target, share * last)
        images.append(
            travel(denoiser, noisy, share * last, 0, max(1, round(share * steps)), sampler)
        )
    return denoiser.decode(torch.cat(images))
