"""DiffKNN's score."""

from itertools import compress
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import DiffNBError
from ...core.files import Tensors, under
from ...data.images import ImageSet
from ..base import Context, Detector
from ..features import FeatureBank, Features
from ..nearest import NeighborCount, kth_distance, nearest, neighbor_counts
from ..with_denoiser import DenoiserOptions, DiffusionDetector, choose_denoiser
from .activations import Activations
from .gaussian import unusualness
from .opinion import MIN_IMAGES, ProbeRecipe, SecondOpinion
from .probe import class_evidence, run_probe
from .views import LOOKS, look_at

MOST_NEIGHBORS = 20  # with K: auto
LOGIT_MARGIN = 6  # the logits are scaled so that the top one leads their mean by this, on average
# A look counts only if this share of some training images keep their class: digits have no mirror.
STEADY_SHARE, STEADY_TRIAL_IMAGES = 0.9, 500


class DiffKNNOptions(ProbeRecipe, DenoiserOptions):
    timestep: int = Field(ge=0)
    looks: int = Field(ge=1, le=len(LOOKS))
    K: NeighborCount
    logit_peak: float = Field(gt=0)
    probe_share: float = Field(ge=0)
    agreement_weight: float = Field(ge=0)
    distance_weight: float = Field(ge=0)
    content_weight: float = Field(ge=0)
    texture_weight: float = Field(ge=0)


class DiffKNN(DiffusionDetector[DiffKNNOptions]):
    """conf = a log sum_y exp(l_y) p(y, ordinary) - d D_K - c M_content - t M_texture.

    l are the classifier's scaled logits, averaged over a few looks at the image, and p is a probe
    on the denoiser's activations, so the first term is high only if both name the same class. D_K
    is the squared distance to the K-th nearest training image in their joint feature space, and the
    M are standardised log Mahalanobis distances of the activations. See docs/diffknn.md.
    """

    options_type = DiffKNNOptions
    classifier_outputs = ("logits", "feature")
    needs_training_images = needs_labels = True

    @classmethod
    def variant(cls, options: DiffKNNOptions, context: Context) -> tuple[type[Detector[Any]], Any]:
        return cls, choose_denoiser(options, context, conditional=False)

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.timestep)
        activations = Activations(self.denoiser.backbone(), self.options.timestep)
        self.opinion = SecondOpinion(activations, ProbeRecipe.part_of(self.options))
        self.features = Features(self.outputs)
        self.survey = FeatureBank(self.features)

    @property
    def chunk_size(self) -> int:
        return 4 * self.denoiser.max_batch

    def declarations(self) -> dict[str, Any]:
        declared = super().declarations()
        probe = "a probe trained on the in-distribution labels"
        return {**declared, "extra_model": f"{declared['extra_model']} and {probe}"}

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train.sample(self.options.probe_images)

    def learn(self, train: ImageSet) -> Tensors:
        if len(train) < MIN_IMAGES:
            raise DiffNBError(f"diffknn needs {MIN_IMAGES} training images, and got {len(train)}")
        images = self.reference_images(train)
        return self._learn_classifier(images) | self.opinion(images)

    def _learn_classifier(self, images: ImageSet) -> Tensors:
        found, labels = self.survey(images), torch.tensor(images.labels)
        pred, trial = found["pred"], images.spread_rows(STEADY_TRIAL_IMAGES)
        pixels = images.read(trial)
        again = [self.features.of(look_at(pixels, look))[0].argmax(1) for look in LOOKS]
        return {
            "classifier_bank": found["bank"],
            "class_sizes": pred.bincount(minlength=self.classifier.classes),
            # The classifier may number the classes differently, or know more of them.
            "columns": torch.stack([pred[labels == y].mode().values for y in labels.unique()]),
            "logit_scale": LOGIT_MARGIN / found["lead"].mean().clamp_min(1e-6),
            "steady": (torch.stack(again) == pred[trial]).float().mean(1) >= STEADY_SHARE,
        }

    def _look(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`pred`, and the logits and the unit feature over the looks."""
        looks = compress(LOOKS[: self.options.looks], self.state["steady"].tolist())
        logits, features = zip(*(self.features.of(look_at(pixels, x)) for x in looks), strict=True)
        feature = F.normalize(torch.stack(features), dim=2).mean(0)
        return logits[0].argmax(1), torch.stack(logits).mean(0), F.normalize(feature)

    def _joint_space(self, feature: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The images, and the training images, in both models' features together."""
        weight, state = self.options.probe_share**0.5, self.state
        return (
            torch.cat([feature, weight * F.normalize(hidden)], 1),
            torch.cat([state["classifier_bank"], weight * state["probe_bank"]], 1),
        )

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        options, state = self.options, self.state
        pred, logits, feature = self._look(pixels)
        texture, content = self.opinion.describe(pixels)
        hidden, probe_logits = run_probe(under("probe", state), content)
        scaled = (logits - logits.mean(1, keepdim=True)) * state["logit_scale"]
        # Confidence beyond what training images get is a mark of an attack, and counts against.
        scaled = torch.minimum(scaled, 2 * options.logit_peak - scaled)
        evidence = scaled[:, state["columns"]] + class_evidence(probe_logits, state["ordinary"])
        counts = neighbor_counts(options.K, MOST_NEIGHBORS, state, pred)
        return pred, (
            options.agreement_weight * evidence.logsumexp(1)
            - options.distance_weight * kth_distance(*self._joint_space(feature, hidden), counts)
            - options.content_weight * unusualness(under("content", state), content)
            - options.texture_weight * unusualness(under("texture", state), texture)
        )

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        hidden = run_probe(under("probe", self.state), self.opinion.describe(pixels)[1])[0]
        return nearest(*self._joint_space(self._look(pixels)[2], hidden), count)[1]
