"""Deep nearest neighbours, the strongest simple yardstick."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ..core.files import Tensors
from ..core.options import Options
from ..data.images import ImageSet
from .base import Detector
from .features import FeatureBank, Features, bank_limit
from .nearest import Bank, NeighborCount, neighbor_counts

OPENOOD_K = 50


class KNNOptions(Options):
    K: NeighborCount
    bank_images: Annotated[int, Field(ge=1)] | Literal["auto"]


class KNN(Detector[KNNOptions]):
    """conf = -|z - z_K|^2 (Sun et al. 2022).

    z is the unit-length feature, and z_K its K-th nearest among the training images'.
    """

    options_type = KNNOptions
    classifier_outputs = ("logits", "feature")

    def prepare(self) -> None:
        self.features = Features(self.outputs)
        self.survey = FeatureBank(self.features)
        if self.state:
            self.bank = Bank(self.state["bank"])

    def default_sweep_suits(self, train: ImageSet) -> bool:
        """OpenOOD's sweep starts at a K that only a class of twice that size can bear."""
        return min(Counter(self.reference_images(train).require_labels()).values()) >= 2 * OPENOOD_K

    def reference_images(self, train: ImageSet) -> ImageSet:
        given = self.options.bank_images
        limit = bank_limit(self.outputs.widths[-1]) if given == "auto" else given
        return train if len(train) <= limit else train.sample(limit)

    def learn(self, train: ImageSet) -> Tensors:
        found = self.survey(images := self.reference_images(train))
        sizes = found["pred"].bincount(minlength=self.classifier.classes)
        left_out = {"left_out": sizes.new_tensor(len(train) - len(images))}
        return {"bank": found["bank"], "class_sizes": sizes, **left_out}

    def declarations(self) -> dict[str, Any]:
        if not (left_out := int(self.state.get("left_out", 0))):
            return super().declarations()
        kept = len(self.bank)
        return super().declarations() | {
            "extra_model": f"a bank of {kept:,} of the {kept + left_out:,} training images"
        }

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.score_outputs(*self.features.of(pixels))

    def score_outputs(self, logits: Tensor, feature: Tensor | None) -> tuple[Tensor, Tensor]:
        assert feature is not None
        pred = logits.argmax(1)
        count = neighbor_counts(self.options.K, OPENOOD_K, self.state, pred)
        return pred, -self.bank.kth_distance([F.normalize(feature)], count)

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        return self.bank.nearest([F.normalize(self.features.of(pixels)[1])], count)[1]


DETECTOR = KNN
