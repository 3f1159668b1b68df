"""DiffKNN with a frozen denoiser's activations as the second opinion."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import DiffNBError
from ...core.files import Tensors, under
from ...data.images import ImageSet
from ..features import FeatureBank, Features
from ..nearest import Bank, neighbor_counts
from ..with_denoiser import DiffusionDetector
from .activations import Activations
from .detector import LOGIT_MARGIN, DiffKNN
from .gaussian import unusualness
from .opinion import SecondOpinion
from .options import MIN_IMAGES, DiffKNNOptions
from .probe import class_evidence, run_probe

MOST_NEIGHBORS = 20  # with K: auto
TYPICAL_IMAGES = 256


class UNetDiffKNN(DiffKNN, DiffusionDetector[DiffKNNOptions]):
    """conf = a log sum_y exp(l_y) p(y, ordinary) - d D_K - c M_content - t M_texture.

    l are the classifier's scaled logits, averaged over a few looks at the image, and p is a probe
    on the denoiser's activations. D_K is the squared distance to the K-th nearest training image in
    their joint feature space, and the M are standardised log Mahalanobis distances.
    """

    classifier_outputs = ("logits", "feature")
    needs_labels = True

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.timestep)
        activations = Activations(self.denoiser.backbone(), self.options.timestep)
        self.opinion = SecondOpinion(activations, self.probe_recipe(view_share=1))
        self.features = Features(self.outputs)
        self.survey = FeatureBank(self.features)
        if self.state:
            self._banks = [self.state["classifier_bank"], self.state["probe_bank"]]
            self.bank = Bank(*self._banks, weights=(1, self.options.probe_share))

    @property
    def chunk_size(self) -> int:
        return min(4 * self.denoiser.max_batch, self.classifier.max_chunk)

    def declarations(self) -> dict[str, Any]:
        declared = super().declarations()
        probe = "a probe trained on the in-distribution labels"
        return {**declared, "extra_model": f"{declared['extra_model']} and {probe}"}

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train.sample(int(self.options.probe_images))

    def learn(self, train: ImageSet) -> Tensors:
        if len(train) < MIN_IMAGES:
            raise DiffNBError(f"diffknn needs {MIN_IMAGES} training images, and got {len(train)}")
        images = self.reference_images(train)
        found, labels = self.survey(images), torch.tensor(images.labels)
        pred = found["pred"]
        opinion = self.opinion(images)
        del opinion["held_out_votes"]
        return opinion | {
            "classifier_bank": found["bank"],
            "class_sizes": pred.bincount(minlength=self.classifier.classes),
            # The classifier may number the classes differently, or know more of them.
            "columns": torch.stack([pred[labels == y].mode().values for y in labels.unique()]),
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
        texture, content = self.opinion.describe(pixels)
        hidden, probe_logits = run_probe(under("probe", state), content)
        scaled = (logits - logits.mean(1, keepdim=True)) * state["logit_scale"]
        # Confidence beyond what training images get is a mark of an attack, and counts against.
        scaled = torch.minimum(scaled, 2 * options.logit_peak - scaled)
        evidence = scaled[:, state["columns"]] + class_evidence(probe_logits, state["ordinary"])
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
