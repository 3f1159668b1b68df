"""The classifier's outputs as stages: for one image, and for all the training images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ..classifiers.base import Outputs
from ..core.files import Tensors
from ..data.images import ImageSet
from .stages import ImageStage, SetStage

MAX_BANK_VALUES = 2**27  # half a gigabyte


def logit_lead(logits: Tensor) -> Tensor:
    """How far the largest logit is above the mean."""
    return logits.amax(1) - logits.mean(1)


@dataclass(frozen=True, eq=False)
class Features(ImageStage):
    """All of `outputs`, from one pass. The logits are the first."""

    outputs: Outputs

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        return torch.cat(self.outputs(pixels), 1)

    def parts(self, pixels: Tensor) -> dict[str, Tensor]:
        return dict(
            zip(self.outputs.names, self(pixels).split(self.outputs.widths, 1), strict=True)
        )

    def of(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the last of the outputs."""
        parts = self.parts(pixels)
        return parts["logits"], parts[self.outputs.names[-1]]


@dataclass(frozen=True, eq=False)
class FeatureBank(SetStage):
    """Each image's unit-length feature (`bank`), `pred`, and `logit_lead`."""

    features: Features

    def compute(self, *sets: ImageSet) -> Tensors:
        def summarise(pixels: Tensor) -> Tensor:
            logits, feature = self.features.of(pixels)
            return torch.column_stack([logits.argmax(1), logit_lead(logits), F.normalize(feature)])

        rows = sets[0].map(summarise, "Features", self.features.outputs.classifier.max_batch)
        return {
            "pred": rows[:, 0].long(),
            "lead": rows[:, 1].clone(),
            "bank": rows[:, 2:].contiguous(),
        }


@dataclass(frozen=True, eq=False)
class FeatureTable(SetStage):
    """Each image's `logits` and `feature`, as they are."""

    features: Features

    def compute(self, *sets: ImageSet) -> Tensors:
        classifier = self.features.outputs.classifier
        rows = sets[0].map(
            lambda x: torch.cat(self.features.of(x), 1), "Features", classifier.max_batch
        )
        logits, feature = rows.tensor_split([classifier.classes], 1)
        return {"logits": logits.contiguous(), "feature": feature.contiguous()}


def bank_limit(width: int) -> int:
    """How many vectors of that length a bank may hold."""
    return max(1, MAX_BANK_VALUES // width)
