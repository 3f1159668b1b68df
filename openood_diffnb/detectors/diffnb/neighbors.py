"""Drawing an image's neighbours with a denoiser (DiffNB, Algorithms 2 and 3)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...denoisers.base import Denoiser
from ...denoisers.generation import invert
from ...diffusion.noise import Noise, image_generators
from ...diffusion.samplers import SamplerName, clipped, run_sampler
from ..nearest import Bank
from ..stages import ImageStage
from .options import Sampling

SEARCH_BLOCK = 4096  # training images that are held as floats at once


def nearest_in_pixels(pixels: Tensor, bank: Tensor, count: int) -> Tensor:
    """The rows of the uint8 `bank` closest to each image, repeated if there are too few."""
    # Integer pixels in float64 give exact distances, so near-ties never depend on the batch.
    dtype = torch.float32 if bank.device.type == "mps" else torch.float64
    queries = pixels.to(bank.device).flatten(1).to(dtype)
    found = [
        Bank(part.flatten(1).to(dtype)).nearest([queries], count)
        for part in bank.split(SEARCH_BLOCK)
    ]
    rows = torch.cat([rows + SEARCH_BLOCK * i for i, (_, rows) in enumerate(found)], 1)
    order = torch.cat([distances for distances, _ in found], 1).argsort(dim=1, stable=True)
    return rows.gather(1, order)[:, torch.arange(count) % rows.shape[1]]


@dataclass(frozen=True, eq=False)
class InvertedNoise(ImageStage):
    """Phi(x, 0, T): the noise that the sampler turns into the image."""

    denoiser: Denoiser
    sampler: SamplerName
    steps: int

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        return invert(self.denoiser, pixels, self.steps, self.sampler).flatten(1)


@dataclass(frozen=True, eq=False)
class Neighbors(ImageStage):
    """Phi(x_t, t, 0) - x for every repeat, at the denoiser's size, given each image's class."""

    denoiser: Denoiser
    options: Sampling
    inverted: InvertedNoise
    bank: Tensor | None  # the training images, for `neighborhood: knn`

    def compute(self, pixels: Tensor, *labels: Tensor) -> Tensor:
        options, denoiser, repeats = self.options, self.denoiser, int(self.options.repeats)
        x = denoiser.encode(pixels).repeat_interleave(repeats, 0)
        streams = [image_generators(pixels, options.seed, r) for r in range(repeats)]
        generators = [generator for image in zip(*streams, strict=True) for generator in image]
        noise = Noise(generators, denoiser.shape, denoiser.device)
        if self.bank is not None:
            rows = nearest_in_pixels(denoiser.as_seen(pixels), self.bank, repeats)
            start = self.inverted(self.bank[rows.flatten()])
        else:
            start = noise().unflatten(0, (len(pixels), -1))
            if options.antithetic:
                start[:, 1::2] = -start[:, :-1:2]
        schedule, timestep = denoiser.schedule, int(options.timestep)
        predict = denoiser.predictor(
            labels[0].repeat_interleave(repeats) if labels else None,
            options.guidance if options.guided_share else 0,
            timestep * (1 - options.guided_share),
        )
        predict = clipped(predict, schedule) if options.clip else predict
        noisy = schedule.add_noise(x, start.reshape(x.shape), timestep)
        times = schedule.grid(timestep, 0, options.steps, options.spacing)
        denoised = run_sampler(options.sampler, predict, noisy, times, schedule, noise)
        return (denoised - x).reshape(len(pixels), -1)
