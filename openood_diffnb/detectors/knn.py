"""Deep nearest neighbours, the strongest simple yardstick."""

from collections import Counter

from torch import Tensor
from torch.nn import functional as F

from ..core.files import Tensors
from ..core.options import Options
from ..data.images import ImageSet
from .base import Detector
from .features import FeatureBank, Features
from .nearest import NeighborCount, kth_distance, nearest, neighbor_counts

OPENOOD_K = 50


class KNNOptions(Options):
    K: NeighborCount


class KNN(Detector[KNNOptions]):
    """conf = -|z - z_K|^2 (Sun et al. 2022).

    z is the unit-length feature, and z_K its K-th nearest among the training images'.
    """

    options_type = KNNOptions
    classifier_outputs = ("logits", "feature")

    def prepare(self) -> None:
        self.features = Features(self.outputs)
        self.survey = FeatureBank(self.features)

    @classmethod
    def default_sweep_suits(cls, train: ImageSet) -> bool:
        """OpenOOD's sweep starts at a K that only a class of twice that size can bear."""
        return min(Counter(train.require_labels()).values()) >= 2 * OPENOOD_K

    def learn(self, train: ImageSet) -> Tensors:
        found = self.survey(train)
        sizes = found["pred"].bincount(minlength=self.classifier.classes)
        return {"bank": found["bank"], "class_sizes": sizes}

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, feature = self.features.of(pixels)
        pred, state = logits.argmax(1), self.state
        count = neighbor_counts(self.options.K, OPENOOD_K, state, pred)
        return pred, -kth_distance(F.normalize(feature), state["bank"], count)

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        return nearest(F.normalize(self.features.of(pixels)[1]), self.state["bank"], count)[1]


DETECTOR = KNN
