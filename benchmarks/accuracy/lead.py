"""A control for `diffnb`: the part of its score that needs no neighbours."""

from torch import Tensor

from openood_diffnb import Detector, Options
from openood_diffnb.detectors.features import logit_lead


class Lead(Detector[Options]):
    """conf = max l - mean l."""

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        (logits,) = self.outputs(pixels)
        return logits.argmax(1), logit_lead(logits)
