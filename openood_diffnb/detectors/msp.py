"""Maximum softmax probability, the simplest yardstick."""

from torch import Tensor

from ..core.options import Options
from .base import Detector


class MSP(Detector[Options]):
    """conf = max_y softmax(logits)_y (Hendrycks and Gimpel 2017)."""

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.score_outputs(self.outputs(pixels)[0], None)

    def score_outputs(self, logits: Tensor, feature: Tensor | None) -> tuple[Tensor, Tensor]:
        return logits.argmax(1), logits.softmax(1).amax(1)


DETECTOR = MSP
