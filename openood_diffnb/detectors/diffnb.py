"""DiffNB: noise an image part of the way, denoise it, and see how far the classifier moved."""

from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional as F

from ..cache import RowStore
from ..diffusion.generation import invert
from ..diffusion.noise import Noise, image_generators
from ..diffusion.samplers import SamplerName, run_sampler
from ..diffusion.schedule import Spacing
from ..hashing import digest
from ..images import ImageSet, resize
from ..storage import Tensors
from .nearest import nearest
from .with_denoiser import DenoiserOptions, DiffusionDetector

SEARCH_BLOCK = 4096  # training images that are held as floats at once


class DiffNBOptions(DenoiserOptions):
    neighborhood: Literal["conditional", "knn", "random"]
    timestep: int = Field(ge=1)
    steps: int = Field(ge=1, le=1000)
    sampler: SamplerName
    spacing: Spacing
    guidance: float = Field(ge=0, le=100)
    guided_share: float = Field(ge=0, le=1)
    repeats: int = Field(ge=1, le=256)
    antithetic: bool
    inversion_steps: int = Field(ge=1, le=1000)
    space: str = Field(pattern=r"^(image|logits|feature\d*)$")
    normalize: bool

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sampler == "pndm" and self.spacing != "uniform":
            raise ValueError("the pndm sampler needs spacing=uniform")
        return self


class DiffNB(DiffusionDetector[DiffNBOptions]):
    """conf = -mean_r |f(x) - f(Phi(x_t^r, t, 0))|_1 (DiffNB, Algorithms 2 to 4).

    x_t^r is the image under its r-th noise, Phi the denoising process, and f the detection space.
    """

    options_type = DiffNBOptions
    scoring_options = frozenset(DiffNBOptions.model_fields)

    @property
    def needs_classes(self) -> bool:
        return self.options.neighborhood == "conditional"

    @property
    def needs_training_images(self) -> bool:
        return self.options.neighborhood == "knn"

    @property
    def classifier_outputs(self) -> tuple[str, ...]:
        space = self.options.space
        return ("logits",) if space in ("image", "logits") else ("logits", space)

    @property
    def chunk_size(self) -> int:
        halves = 2 if self.needs_classes and self.denoiser.head is None else 1
        # A long schedule gets a small chunk, so that its scores are stored often.
        rows = self.denoiser.max_batch * min(1, 20 / self.options.steps)
        return max(1, int(rows / (self.options.repeats * halves)))

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.timestep)
        if self.needs_classes:
            self.denoiser.require_classes(self.classifier.classes, self.options.guidance > 0)
        elif self.denoiser.label_count:
            self.denoiser.require_classes(self.classifier.classes, with_no_class=True)

    def learn(self, train: ImageSet) -> Tensors:
        return {"images": train.map(self.denoiser.as_seen, "Reading")}

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = pixels.to(self.classifier.device) / 255
        logits, place = self._locate(images)
        pred = logits.argmax(1)
        neighbors = self.neighbors(pixels, pred)
        moved = self._locate(neighbors.flatten(0, 1))[1].unflatten(0, neighbors.shape[:2])
        return pred, -(moved - place[:, None]).abs().sum(2).mean(1)

    def _locate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the images' place in the detection space."""
        outputs = self.classifier.outputs(images, *self.classifier_outputs)
        place = images.flatten(1) if self.options.space == "image" else outputs[-1]
        return outputs[0], F.normalize(place) if self.options.normalize else place

    def neighbors(self, pixels: Tensor, pred: Tensor) -> Tensor:
        """Each image's neighbours: N × repeats × 3 × H × W, in [0, 1]."""
        labels = pred if self.needs_classes else torch.zeros_like(pred)
        options = self.options.model_dump(exclude={"denoiser", "compile", "space", "normalize"})
        key = digest(self.denoiser.fingerprint, options, self._state_digest if self.state else None)

        def compute(rows: list[int]) -> Tensor:
            return self._changes(pixels[rows], labels[rows]).flatten(1)

        changes = self.reusable("neighbors", key, pixels, compute, labels.tolist())
        # Adding the change keeps the detail of an image that is larger than the denoiser's.
        changes = resize(changes.view(-1, *self.denoiser.shape), pixels.shape[2:])
        images = pixels.to(changes.device)[:, None] / 255
        return (images + changes.unflatten(0, (len(pixels), -1)) / 2).clamp(0, 1)

    def _changes(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """Phi(x_t, t, 0) - x for every repeat, at the denoiser's size."""
        options, denoiser = self.options, self.denoiser
        x = denoiser.encode(pixels).repeat_interleave(options.repeats, 0)
        streams = [image_generators(pixels, options.seed, r) for r in range(options.repeats)]
        generators = [generator for image in zip(*streams, strict=True) for generator in image]
        noise = Noise(generators, denoiser.shape, denoiser.device)
        if options.neighborhood == "knn":
            start = self._inverted_noise(self.nearest_training_rows(pixels, options.repeats))
        else:
            start = noise().unflatten(0, (len(pixels), -1))
            if options.antithetic:
                start[:, 1::2] = -start[:, :-1:2]
        predict = denoiser.predictor(
            labels.repeat_interleave(options.repeats) if self.needs_classes else None,
            options.guidance if options.guided_share else 0,
            options.timestep * (1 - options.guided_share),
        )
        schedule = denoiser.schedule
        noisy = schedule.add_noise(x, start.flatten(0, 1), options.timestep)
        times = schedule.grid(options.timestep, 0, options.steps, options.spacing)
        denoised = run_sampler(options.sampler, predict, noisy, times, schedule, noise)
        return (denoised - x).unflatten(0, (len(pixels), -1))

    def nearest_training_rows(self, pixels: Tensor, count: int) -> Tensor:
        """The training images that are closest in pixel space, repeated if there are too few."""
        small = self.denoiser.as_seen(pixels).to(self.denoiser.device)
        # Integer pixels in float64 give exact distances, so near-ties never depend on the batch.
        dtype = torch.float32 if small.device.type == "mps" else torch.float64
        found = [
            nearest(small.flatten(1).to(dtype), block.flatten(1).to(dtype), count)
            for block in self.state["images"].split(SEARCH_BLOCK)
        ]
        rows = torch.cat([rows + SEARCH_BLOCK * i for i, (_, rows) in enumerate(found)], 1)
        order = torch.cat([distances for distances, _ in found], 1).argsort(dim=1, stable=True)
        return rows.gather(1, order)[:, torch.arange(count) % rows.shape[1]]

    def _inverted_noise(self, rows: Tensor) -> Tensor:
        """Phi(x_knn, 0, T) of Algorithm 2. A training image is inverted when first needed."""
        options, denoiser = self.options, self.denoiser
        sampler: SamplerName = "ddim" if options.sampler == "ddpm" else options.sampler
        key = digest(denoiser.fingerprint, options.precision, sampler, options.inversion_steps)
        store = RowStore("inverted-noise", key)

        def compute(images: Tensor) -> Tensor:
            return invert(denoiser, images, options.inversion_steps, sampler).flatten(1)

        noise = store.apply(compute, self.state["images"][rows.flatten()])
        return noise.to(denoiser.device).view(*rows.shape, *denoiser.shape)


DETECTOR = DiffNB
