"""The classifier's outputs as stages: for one image, and for all the training images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..classifiers.base import Outputs
from ..core.files import Tensors
from ..data.images import ImageSet
from .stages import ImageStage, SetStage


def logit_lead(logits: Tensor) -> Tensor:
    """How far the largest logit is above the mean."""
    return logits.amax(1) - logits.mean(1)


@dataclass(frozen=True, eq=False)
class Features(ImageStage):
    """The logits, followed by the last of `outputs`."""

    outputs: Outputs

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        found = self.outputs(pixels)
        return torch.cat([found[0], found[-1]], 1)

    def of(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, values = self(pixels).tensor_split([self.outputs.classifier.classes], 1)
        return logits, values


@dataclass(frozen=True, eq=False)
class FeatureBank(SetStage):
    """Each image's unit-length feature (`bank`), `pred`, and `logit_lead`."""

    features: Features

    def compute(self, *sets: ImageSet) -> Tensors:
        def summarise(pixels: Tensor) -> Tensor:
            logits, feature = self.features.of(pixels)
            return torch.column_stack([logits.argmax(1), logit_lead(logits), F.normalize(feature)])

        rows = sets[0].map(summarise, "Features", self.features.outputs.classifier.max_batch)
        return {"pred": rows[:, 0].long(), "lead": rows[:, 1], "bank": rows[:, 2:].contiguous()}
