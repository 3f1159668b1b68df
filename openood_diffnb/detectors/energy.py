"""The energy score, a yardstick that uses the size of the logits."""

from pydantic import Field
from torch import Tensor

from ..core.options import Options
from .base import Detector


class EnergyOptions(Options):
    temperature: float = Field(gt=0)


class Energy(Detector[EnergyOptions]):
    """conf = T log sum_y exp(logit_y / T) (Liu et al. 2020)."""

    options_type = EnergyOptions

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.score_outputs(self.outputs(pixels)[0], None)

    def score_outputs(self, logits: Tensor, feature: Tensor | None) -> tuple[Tensor, Tensor]:
        temperature = self.options.temperature
        return logits.argmax(1), temperature * (logits / temperature).logsumexp(1)


DETECTOR = Energy
