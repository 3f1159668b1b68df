"""Conditional reconstruction: how well does each class explain the noise added to an image?"""

from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from ..diffusion.noise import Noise, image_generators
from ..hashing import digest
from .with_denoiser import DenoiserOptions, DiffusionDetector


class CondReconOptions(DenoiserOptions):
    score: Literal["ratio", "min", "softmax", "binary", "unconditional"]
    trials: int = Field(ge=1, le=1000)
    timesteps: Literal["even", "random"]
    min_timestep: int = Field(ge=0)
    max_timestep: int = Field(ge=0)
    candidates: int = Field(ge=2, le=1000)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_timestep > self.max_timestep:
            raise ValueError("min_timestep must not exceed max_timestep")
        return self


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

    @property
    def needs_classes(self) -> bool:
        return self.options.score != "unconditional"

    @property
    def _label_columns(self) -> int:
        many = min(self.options.candidates, self.classifier.classes)
        return {"binary": 2, "unconditional": 1}.get(self.options.score, many)

    @property
    def chunk_size(self) -> int:
        passes = self.options.trials * (1 if self.denoiser.head else self._label_columns)
        return max(1, min(self.denoiser.max_batch, 10 * self.denoiser.max_batch // passes))

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.max_timestep)
        if self.denoiser.label_count:
            classes = 2 if self.options.score == "binary" else self.classifier.classes
            self.denoiser.require_classes(classes, with_no_class=not self.needs_classes)

    def declarations(self) -> dict[str, Any]:
        declared = super().declarations()
        return {
            **declared,
            "outlier_data": declared["outlier_data"] or self.options.score == "binary",
        }

    def errors(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """e_y for each image's row of `labels`: N × K."""
        options = self.options.model_dump(exclude={"denoiser", "compile", "score", "candidates"})
        key = digest(self.denoiser.fingerprint, options)
        variants = [int(digest(row)[:15], 16) for row in labels.tolist()]
        return self.reusable(
            "errors", key, pixels, lambda rows: self._errors(pixels[rows], labels[rows]), variants
        )

    def _errors(self, pixels: Tensor, labels: Tensor) -> Tensor:
        options, denoiser = self.options, self.denoiser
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

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        (logits,) = self.classifier.outputs(pixels, "logits")
        pred, score = logits.argmax(1), self.options.score
        if score == "unconditional":
            no_class = torch.full_like(pred[:, None], self.denoiser.label_count - 1)
            return pred, -self.errors(pixels, no_class)[:, 0]
        if score == "binary":
            errors = self.errors(pixels, torch.arange(2, device=pred.device).expand(len(pred), 2))
            return pred, errors[:, 1] - errors[:, 0]
        errors = self.errors(pixels, logits.topk(self._label_columns).indices)
        if score == "softmax":
            return pred, (-errors).softmax(1).amax(1)
        return pred, -errors.amin(1) / (errors.mean(1) if score == "ratio" else 1)


DETECTOR = CondRecon
