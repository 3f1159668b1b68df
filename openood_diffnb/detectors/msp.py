"""Maximum softmax probability, the simplest yardstick."""

from torch import Tensor

from ..config import Options
from .base import Detector


class MSP(Detector[Options]):
    """conf = max_y softmax(logits)_y (Hendrycks and Gimpel 2017)."""

    options_type = Options

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier.predict(pixels)


DETECTOR = MSP
