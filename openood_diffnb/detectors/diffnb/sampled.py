"""DiffNB with neighbours that a sampler draws."""

from typing import Any

import torch
from torch import Tensor

from ...classifiers.base import Classifier
from ...data.pixels import resize
from ...denoisers.exact import EXACT
from ..base import Context, Detector
from ..with_denoiser import DiffusionDetector, choose_denoiser
from . import formula
from .lookup import LookupDiffNB
from .neighbors import InvertedNoise, Neighbors
from .options import (
    CONDITIONAL_TIMESTEP,
    LOOKUP_DEFAULTS,
    SAMPLING_DEFAULTS,
    UNCONDITIONAL_TIMESTEP,
    DiffNBOptions,
    Sampling,
)


class DiffNB(DiffusionDetector[DiffNBOptions]):
    """conf = -mean_r |f(x) - f(Phi(x_t^r, t, 0))| (DiffNB, Algorithms 2 to 4).

    x_t^r is the image under its r-th noise, Phi the denoising process, and f the detection space.
    `formula.confidence` has the whole score.
    """

    options_type = DiffNBOptions

    @classmethod
    def variant(
        cls, options: DiffNBOptions, context: Context, classifier: Classifier
    ) -> tuple[type[Detector[Any]], Any]:
        conditional = options.neighborhood == "conditional"
        timestep = CONDITIONAL_TIMESTEP if conditional else UNCONDITIONAL_TIMESTEP
        options = options.with_defaults({"timestep": timestep})
        if options.lookup and conditional and options.denoiser in ("auto", EXACT):
            return LookupDiffNB, options.with_defaults({"denoiser": EXACT, **LOOKUP_DEFAULTS})
        chosen = choose_denoiser(options, context, conditional, otherwise=EXACT)
        return cls, chosen.with_defaults(SAMPLING_DEFAULTS)

    @property
    def needs_classes(self) -> bool:
        return self.options.neighborhood == "conditional"

    @property
    def needs_training_images(self) -> bool:
        return self.is_exact or self.options.neighborhood == "knn"

    @property
    def classifier_outputs(self) -> tuple[str, ...]:
        return formula.outputs_for(self.options)

    @property
    def chunk_size(self) -> int:
        # A long schedule gets a small chunk, so that its scores are stored often.
        rows = self.denoiser.max_batch * min(1, 20 / self.options.steps)
        return max(1, int(min(rows, self.classifier.max_chunk) / int(self.options.repeats)))

    def prepare(self) -> None:
        super().prepare()
        options, denoiser = self.options, self.denoiser
        self.require_timestep(int(options.timestep))
        if denoiser.label_count:
            with_no_class = options.guidance > 0 or not self.needs_classes
            denoiser.require_classes(self.classifier.classes, with_no_class)
        inverting = "ddim" if options.sampler == "ddpm" else options.sampler
        self.changes = Neighbors(
            denoiser,
            Sampling.part_of(options),
            InvertedNoise(denoiser, inverting, options.inversion_steps),
            self.state.get("images") if options.neighborhood == "knn" else None,
        )

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, own = self._locate(pixels / 255)
        pred = logits.argmax(1)
        neighbors = self.neighbors(pixels, pred)
        places = self._locate(neighbors.flatten(0, 1))[1].unflatten(0, neighbors.shape[:2])
        apart = formula.distances(own, places, self.options)
        count = min(int(self.options.closest) or apart.shape[1], apart.shape[1])
        return pred, formula.confidence(apart, torch.full_like(pred, count), logits, self.options)

    def _locate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the images' place in the detection space."""
        outputs = self.outputs(images)
        values = images.flatten(1) if self.options.space == "image" else outputs[-1]
        return outputs[0], formula.place(values, self.options)

    def neighbors(self, pixels: Tensor, pred: Tensor) -> Tensor:
        """Each image's neighbours: N × repeats × 3 × H × W, in [0, 1]."""
        changes = self.changes(pixels, pred) if self.needs_classes else self.changes(pixels)
        # Adding the change keeps the detail of an image that is larger than the denoiser's.
        changes = resize(changes.view(-1, *self.denoiser.shape), pixels.shape[2:])
        return (pixels[:, None] / 255 + changes.unflatten(0, (len(pixels), -1)) / 2).clamp(0, 1)
