"""Conditional reconstruction: how well does each class explain the noise added to an image?"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from ..classifiers.base import Classifier
from ..denoisers.base import Denoiser
from ..diffusion.noise import Noise, image_generators
from .base import Context, Detector
from .stages import ImageStage
from .with_denoiser import BankOptions, DiffusionDetector, Seeded, choose_denoiser


class Trials(Seeded):
    trials: int = Field(ge=1, le=1000)
    timesteps: Literal["even", "random"]
    min_timestep: int = Field(ge=0)
    max_timestep: int = Field(ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_timestep > self.max_timestep:
            raise ValueError("min_timestep must not exceed max_timestep")
        return self


class CondReconOptions(Trials, BankOptions):
    score: Literal["ratio", "min", "softmax", "binary", "unconditional"]
    candidates: int = Field(ge=2, le=1000)


@dataclass(frozen=True, eq=False)
class Errors(ImageStage):
    """e_y for each image's row of labels: N × K."""

    denoiser: Denoiser
    options: Trials

    def compute(self, pixels: Tensor, *columns: Tensor) -> Tensor:
        options, denoiser, (labels,) = self.options, self.denoiser, columns
        generators = image_generators(pixels, options.seed)
        low, high = options.min_timestep, options.max_timestep
        if options.timesteps == "even":  # the centres of equal bins (Li et al. 2023)
            centres = low + (high - low) * (np.arange(options.trials) + 0.5) / options.trials
            times = np.tile(centres.round(), (len(pixels), 1))
        else:
            times = np.stack([g.randint(low, high + 1, options.trials) for g in generators])
        noise = Noise(generators, denoiser.shape, denoiser.device)
        x = denoiser.encode(pixels)
        total = x.new_zeros(labels.shape)
        for t in torch.from_numpy(times).T:
            eps = noise()
            predicted = denoiser(denoiser.schedule.add_noise(x, eps, t), t, labels)
            total += (predicted - eps[:, None]).square().mean((2, 3, 4))
        return total / options.trials


class CondRecon(DiffusionDetector[CondReconOptions]):
    """Scores from e_y = mean |eps - eps(x_t, t, y)|^2, all classes sharing each trial's t and eps.

    ratio:          -min_y e_y / mean_y e_y
    min:            -min_y e_y
    softmax:        max_y softmax(-e)_y
    binary:         e_1 - e_0, which ranks like the poster's softmax over its two classes
    unconditional:  -e, the poster's baseline

    The source is Mohammed, "Conditional Diffusion Models for OOD Detection"; `ratio` is ours.
    """

    options_type = CondReconOptions

    @classmethod
    def variant(
        cls, options: CondReconOptions, context: Context, classifier: Classifier
    ) -> tuple[type[Detector[Any]], Any]:
        return cls, choose_denoiser(options, context, conditional=options.score != "unconditional")

    @property
    def draws_classifier_classes(self) -> bool:
        """With every class a candidate, their order does not matter."""
        pruned = self._label_columns < self.classifier.classes
        return super().draws_classifier_classes and pruned and self.options.score != "binary"

    @property
    def needs_classes(self) -> bool:
        return self.options.score != "unconditional"

    @property
    def _label_columns(self) -> int:
        many = min(self.options.candidates, self.classifier.classes)
        return {"binary": 2, "unconditional": 1}.get(self.options.score, many)

    @property
    def chunk_size(self) -> int:
        passes = self.options.trials * self._label_columns
        most = min(self.denoiser.max_batch, self.classifier.max_chunk)
        return max(1, min(most, 20 * self.denoiser.max_batch // passes))

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.max_timestep)
        if self.denoiser.label_count:
            classes = 2 if self.options.score == "binary" else self.classifier.classes
            self.denoiser.require_classes(classes, with_no_class=not self.needs_classes)
        self.errors = Errors(self.denoiser, Trials.part_of(self.options))

    def declarations(self) -> dict[str, Any]:
        declared = super().declarations()
        return {
            **declared,
            "outlier_data": declared["outlier_data"] or self.options.score == "binary",
        }

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        (logits,) = self.classifier.outputs(pixels, "logits")
        pred, score = logits.argmax(1), self.options.score
        if score == "unconditional":
            return pred, -self.errors(pixels, self.denoiser.no_class(pred)[:, None])[:, 0]
        if score == "binary":
            errors = self.errors(pixels, torch.arange(2, device=pred.device).expand(len(pred), 2))
            return pred, errors[:, 1] - errors[:, 0]
        # Sorted, so that classifiers with the same candidates ask for the same errors.
        errors = self.errors(pixels, logits.topk(self._label_columns).indices.sort(1).values)
        if score == "softmax":
            return pred, (-errors).softmax(1).amax(1)
        return pred, -errors.amin(1) / (errors.mean(1) if score == "ratio" else 1)


DETECTOR = CondRecon
