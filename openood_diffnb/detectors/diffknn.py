"""DiffKNN, our own method: the classifier's opinion, checked against the denoiser's."""

from itertools import compress
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ..cache import RowStore, cached_tensors
from ..config import Listed
from ..errors import DiffNBError
from ..hashing import digest
from ..images import ImageSet
from ..runtime import on_main, shared_map
from ..storage import Tensors, prefixed, under
from .activations import Activations
from .gaussian import fit_gaussian, unusualness
from .nearest import classifier_bank, logits_and_feature, nearest
from .probe import class_evidence, ordinary_views, run_probe, train_probe
from .views import LOOKS, ORIGINAL, View, chosen_views, look_at, plan_copies
from .with_denoiser import DenoiserOptions, DiffusionDetector

MIN_IMAGES = 20
HOLD_OUT_EVERY = 10
LOGIT_MARGIN = 6  # the logits are scaled so that the top one leads their mean by this, on average
# A look counts only if this share of some training images keep their class: digits have no mirror.
STEADY_SHARE, STEADY_TRIAL_IMAGES = 0.9, 500


class DiffKNNOptions(DenoiserOptions):
    timestep: int = Field(ge=0)
    probe_images: int = Field(ge=MIN_IMAGES, le=200_000)
    probe_epochs: int = Field(ge=1, le=1000)
    views: Listed[Literal["rotation", "wrap", "colour"]]
    looks: int = Field(ge=1, le=len(LOOKS))
    K: int = Field(ge=1, le=100_000)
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
    scoring_options = frozenset(
        {"looks", "logit_peak", "K", "probe_share"}
        | {f"{part}_weight" for part in ("agreement", "distance", "content", "texture")}
    )
    classifier_outputs = ("logits", "feature")
    needs_training_images = True

    def prepare(self) -> None:
        super().prepare()
        self.require_timestep(self.options.timestep)
        self.activations = Activations(self.denoiser, self.options.timestep)

    @property
    def chunk_size(self) -> int:
        return 4 * self.denoiser.max_batch

    def declarations(self) -> dict[str, Any]:
        declared = super().declarations()
        probe = "a probe trained on the in-distribution labels"
        return {**declared, "extra_model": f"{declared['extra_model']} and {probe}"}

    @property
    def source_key(self) -> str:
        """A hash of what `describe` depends on. The classifier is no part of it."""
        return digest(self.denoiser.fingerprint, self.options.timestep, self.options.precision)

    def describe(self, pixels: Tensor, stored: bool = True) -> tuple[Tensor, Tensor]:
        """The texture and content vectors, on the CPU."""
        store = RowStore("activations", self.source_key)
        both = store.apply(self.activations, pixels) if stored else self.activations(pixels).cpu()
        return both[:, : self.activations.texture_size], both[:, self.activations.texture_size :]

    def learn(self, train: ImageSet) -> Tensors:
        if len(train) < MIN_IMAGES:
            raise DiffNBError(f"diffknn needs {MIN_IMAGES} training images, and got {len(train)}")
        options, images = self.options, self.reference_images(train)
        recipe = options.model_dump(include={"probe_images", "probe_epochs", "views", "seed"})
        key = digest(self.source_key, train.fingerprint, recipe)
        return {
            **cached_tensors("probes", key, lambda: self._learn_probe(images)),
            **self._learn_classifier(images),
        }

    def _describe_copies(self, images: ImageSet, rows: np.ndarray, view: View) -> list[Tensor]:
        def work(chunk: range) -> tuple[Tensor, Tensor]:
            chosen = rows[chunk.start : chunk.stop].tolist()
            pairs = zip(images.read(chosen), chosen, strict=True)
            return self.describe(torch.stack([view.alter(image, row) for image, row in pairs]))

        chunks = shared_map(work, len(rows), self.chunk_size, f"Activations ({view.family})")
        return [torch.cat(column) for column in zip(*chunks, strict=True)]

    def _learn_probe(self, images: ImageSet) -> Tensors:
        options, labels = self.options, torch.tensor(images.labels).unique(return_inverse=True)[1]
        classes, views = int(labels.max()) + 1, chosen_views(options.views)
        held = torch.arange(len(images)) % HOLD_OUT_EVERY == HOLD_OUT_EVERY - 1
        texture, content = self._describe_copies(images, np.arange(len(images)), ORIGINAL)
        vectors, targets = [content[~held]], [labels[~held]]
        for number, view in enumerate(views[1:], 1):
            rows = plan_copies(len(images), options.probe_images, view)
            rows = rows[~held.numpy()[rows]]
            vectors.append(self._describe_copies(images, rows, view)[1])
            targets.append(labels[rows] + number * classes)

        def train() -> Tensors:
            examples = torch.cat(vectors), torch.cat(targets)
            probe = train_probe(*examples, len(views) * classes, options.probe_epochs, options.seed)
            hidden, logits = run_probe(probe, content)
            return {
                **prefixed("probe", probe),
                **prefixed("texture", fit_gaussian(texture[~held], texture[held])),
                **prefixed("content", fit_gaussian(content[~held], content[held])),
                "ordinary": ordinary_views(logits[held], labels[held], classes),
                "probe_bank": F.normalize(hidden),
            }

        return on_main(train)

    def _learn_classifier(self, images: ImageSet) -> Tensors:
        logits, bank = classifier_bank(self.classifier, images)
        pred, labels = logits.argmax(1), torch.tensor(images.labels)
        trial = images.spread_rows(STEADY_TRIAL_IMAGES)
        pixels = images.read(trial)
        again = [self.classifier.predict(look_at(pixels, look))[0].cpu() for look in LOOKS]
        return {
            "classifier_bank": bank,
            # The classifier may number the classes differently, or know more of them.
            "columns": torch.stack([pred[labels == y].mode().values for y in labels.unique()]),
            "logit_scale": LOGIT_MARGIN / (logits.amax(1) - logits.mean(1)).mean().clamp_min(1e-6),
            "steady": (torch.stack(again) == pred[trial]).float().mean(1) >= STEADY_SHARE,
        }

    def _inspect(self, pixels: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """`pred`, `conf`, and the bank rows of the `count` nearest training images."""
        options, state = self.options, self.state
        looks = compress(LOOKS[: options.looks], state["steady"].tolist())
        seen = [
            logits_and_feature(self.classifier, look_at(pixels, look), self.keep_work)
            for look in looks
        ]
        logits, feature = (torch.stack(column).mean(0) for column in zip(*seen, strict=True))
        pred = seen[0][0].argmax(1)
        texture, content = (v.to(pred.device) for v in self.describe(pixels, self.shares_work))
        hidden, probe_logits = run_probe(under("probe", state), content)

        scaled = (logits - logits.mean(1, keepdim=True)) * state["logit_scale"]
        # Confidence beyond what training images get is a mark of an attack, and counts against.
        scaled = torch.minimum(scaled, 2 * options.logit_peak - scaled)
        evidence = scaled[:, state["columns"]] + class_evidence(probe_logits, state["ordinary"])
        weight = options.probe_share**0.5
        distances, rows = nearest(
            torch.cat([F.normalize(feature), weight * F.normalize(hidden)], 1),
            torch.cat([state["classifier_bank"], weight * state["probe_bank"]], 1),
            count,
        )
        conf = (
            options.agreement_weight * evidence.logsumexp(1)
            - options.distance_weight * distances[:, -1]
            - options.content_weight * unusualness(under("content", state), content)
            - options.texture_weight * unusualness(under("texture", state), texture)
        )
        return pred, conf, rows

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self._inspect(pixels, self.options.K)[:2]

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train.select(train.spread_rows(self.options.probe_images))  # sorted by class

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        return self._inspect(pixels, count)[2]


DETECTOR = DiffKNN
