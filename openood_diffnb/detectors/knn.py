"""Deep nearest neighbours, the strongest simple yardstick."""

from pydantic import Field
from torch import Tensor

from ..config import Options
from ..images import ImageSet
from ..storage import Tensors
from .base import Detector
from .nearest import classifier_bank, logits_and_feature, nearest


class KNNOptions(Options):
    K: int = Field(ge=1, le=100_000)


class KNN(Detector[KNNOptions]):
    """conf = -|z - z_K|^2 (Sun et al. 2022).

    z is the unit-length feature, and z_K its K-th nearest among the training images'.
    """

    options_type = KNNOptions
    scoring_options = frozenset({"K"})
    classifier_outputs = ("logits", "feature")
    needs_training_images = True

    def learn(self, train: ImageSet) -> Tensors:
        return {"bank": classifier_bank(self.classifier, train)[1]}

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, feature = logits_and_feature(self.classifier, pixels, self.keep_work)
        return logits.argmax(1), -nearest(feature, self.state["bank"], self.options.K)[0][:, -1]

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        feature = logits_and_feature(self.classifier, pixels, stored=False)[1]
        return nearest(feature, self.state["bank"], count)[1]


DETECTOR = KNN
