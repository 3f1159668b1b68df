"""Maximum softmax probability, the simplest yardstick."""

from torch import Tensor

from ..core.options import Options
from .base import Detector


class MSP(Detector[Options]):
    """conf = max_y softmax(logits)_y (Hendrycks and Gimpel 2017)."""

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier.predict(pixels)


DETECTOR = MSP
