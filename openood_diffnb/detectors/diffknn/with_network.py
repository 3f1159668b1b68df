"""DiffKNN with a second network: a student, or a denoiser with a probe."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import DiffNBError
from ...core.files import Tensors, under
from ...data.images import ImageSet
from ..features import FeatureBank, Features
from ..nearest import Bank, neighbor_counts
from .detector import LOGIT_MARGIN, DiffKNN
from .gaussian import unusualness
from .options import MIN_IMAGES

MOST_NEIGHBORS = 20  # with K: auto
TYPICAL_IMAGES = 256


class Opinion(NamedTuple):
    texture: Tensor
    content: Tensor
    hidden: Tensor
    evidence: Tensor  # log p(y, ordinary) for each of its classes; near 0 for a training image's


class NetworkDiffKNN(DiffKNN):
    """conf = a log sum_y exp(l_y) p(y, ordinary) - d D_K - c M_content - t M_texture.

    l are the classifier's scaled logits, averaged over its looks at the image, and p is the second
    network's belief, which a student does not normalise. D_K is the squared distance to the K-th
    nearest training image in their joint feature space, and the M are standardised log
    Mahalanobis distances.
    """

    classifier_outputs = ("logits", "feature")

    @abstractmethod
    def consult(self, pixels: Tensor) -> Opinion: ...

    @abstractmethod
    def learn_opinion(self, images: ImageSet, pred: Tensor) -> Tensors:
        """The Gaussians, `probe_bank`, and the classifier's `columns` for the network's classes."""

    def prepare(self) -> None:
        super().prepare()
        self.features = Features(self.outputs)
        self.survey = FeatureBank(self.features)
        if self.state:
            self._banks = [self.state["classifier_bank"], self.state["probe_bank"]]
            self.bank = Bank(*self._banks, weights=(1, float(self.options.probe_share)))

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train.sample(int(self.options.probe_images))

    def learn(self, train: ImageSet) -> Tensors:
        if len(train) < MIN_IMAGES:
            raise DiffNBError(f"diffknn needs {MIN_IMAGES} training images, and got {len(train)}")
        images = self.reference_images(train)
        found = self.survey(images)
        pred = found["pred"]
        return self.learn_opinion(images, pred) | {
            "classifier_bank": found["bank"],
            "class_sizes": pred.bincount(minlength=self.classifier.classes),
            "logit_scale": LOGIT_MARGIN / found["lead"].mean().clamp_min(1e-6),
            "steady": self.steady_looks(images, pred),
        }

    def weigh(self, pixels: Tensor) -> tuple[Tensor, Tensors, list[Tensor]]:
        options, state, looks = self.options, self.state, self.look(pixels)
        pred, logits = (
            looks[0]["logits"].argmax(1),
            torch.stack([x["logits"] for x in looks]).mean(0),
        )
        feature = torch.stack([F.normalize(x["feature"]) for x in looks]).mean(0)
        texture, content, hidden, evidence = self.consult(pixels)
        scaled = (logits - logits.mean(1, keepdim=True)) * state["logit_scale"]
        # Confidence beyond what training images get is a mark of an attack, and counts against.
        scaled = torch.minimum(scaled, 2 * options.logit_peak - scaled)
        evidence = scaled[:, state["columns"]] + evidence
        places = [F.normalize(feature), F.normalize(hidden)]
        counts = neighbor_counts(options.K, MOST_NEIGHBORS, state, pred)
        terms = {
            "agreement": options.agreement_weight * evidence.logsumexp(1),
            "distance": -float(options.distance_weight) * self.bank.kth_distance(places, counts),
            "content": -float(options.content_weight)
            * unusualness(under("content", state), content),
            "texture": -float(options.texture_weight)
            * unusualness(under("texture", state), texture),
        }
        return pred, terms, places

    def terms(self, pixels: Tensor) -> Tensors:
        (pred, terms, _), options = self.weigh(pixels), self.options
        some = [bank[:: max(1, len(bank) // TYPICAL_IMAGES)] for bank in self._banks]
        count = neighbor_counts(options.K, MOST_NEIGHBORS, self.state, pred).max()
        usual = self.bank.kth_distance(some, count.expand(len(some[0])) + 1).median()
        return terms | {
            "agreement": terms["agreement"] - options.agreement_weight * LOGIT_MARGIN,
            "distance": terms["distance"] + float(options.distance_weight) * usual,
        }
