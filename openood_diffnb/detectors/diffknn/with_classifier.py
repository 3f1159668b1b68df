"""DiffKNN with the classifier's own maps, or only its feature, as the second opinion."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...classifiers.maps import SUMMARIES
from ...core.errors import DiffNBError
from ...core.files import Tensors, under
from ...data.images import ImageSet
from ..features import Features, FeatureTable, bank_limit, logit_lead
from ..nearest import Bank, neighbor_counts
from ..stages import ImageStage
from .classes import classes_in_use
from .detector import LOGIT_MARGIN, DiffKNN
from .gaussian import held_out, unusualness
from .opinion import SecondOpinion
from .probe import class_evidence, run_probe

MIN_IMAGES, MIN_PROBE_IMAGES = 5, 200
MOST_NEIGHBORS = 3  # with K: auto
SCALING_IMAGES = 2000
VIEW_SHARE, PROBE_VOTE = 0.4, 1.5
DOUBT_WEIGHT, DOUBT_SCALE = 3, 3.6
FAR_WEIGHT, FAR = 2, 2.5
# Each value of the feature is raised to a power, and a share of the mean feature is taken off.
POWER_AND_CENTRING = {"maps": (0.5, 0.0), "feature": (0.75, 0.5)}


@dataclass(frozen=True, eq=False)
class OwnMaps(ImageStage):
    """The classifier's texture, and then its content and its feature."""

    features: Features
    is_stored = False  # `features` is

    @property
    def texture_size(self) -> int:
        return self.features.outputs.widths[1]

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        return self.features(pixels)[:, self.features.outputs.classifier.classes :]


class ClassifierDiffKNN(DiffKNN):
    """conf = -3 a log(1 + max(mean A - A, 0) / 3.6) - d (z + 2 max(z - 2.5, 0)) - t max(M, 0).

    A = log sum_y exp(l_y) p(y, ordinary)^1.5, where l are the scaled logits and p is a probe on the
    classifier's maps. D is the mean of the squared distances to the K-th nearest training image and
    to the centre of the class, and z is D standardised by the training images. M is the texture's
    unusualness. Doubt counts ever less and distance ever more, so that a head which is surer of its
    training images than of any others cannot outvote a plain outlier. Without maps, or with too few
    images for a probe, p and M drop out.
    """

    @property
    def classifier_outputs(self) -> tuple[str, ...]:
        return ("logits", *(SUMMARIES if self.options.opinion == "maps" else ()), "feature")

    def prepare(self) -> None:
        self.features = Features(self.outputs)
        self.survey = FeatureTable(self.features)
        with_content = self.options.content_weight != 0
        self.opinion = SecondOpinion(
            OwnMaps(self.features), self.probe_recipe(VIEW_SHARE), with_content
        )
        self._has_probe = "probe_bank" in self.state
        self._weights = (1, float(self.options.probe_share))
        if self.state:
            self._banks = [
                self.state[x] for x in ("classifier_bank", "probe_bank") if x in self.state
            ]
            self.bank = Bank(*self._banks, weights=self._weights)

    def declarations(self) -> dict[str, Any]:
        probe = (
            "a probe on the classifier's own maps"
            if self._has_probe
            else "the classifier's own feature"
        )
        return super().declarations() | {
            "extra_model": f"{probe} as second opinion, no diffusion model"
        }

    def reference_images(self, train: ImageSet) -> ImageSet:
        return train.sample(
            min(int(self.options.probe_images), bank_limit(sum(self.outputs.widths[1:])))
        )

    def learn(self, train: ImageSet) -> Tensors:
        if len(train) < MIN_IMAGES:
            raise DiffNBError(f"diffknn needs {MIN_IMAGES} training images, and got {len(train)}")
        found = self.survey(images := self.reference_images(train))
        logits, feature = found["logits"], found.pop("feature")
        in_use = classes_in_use(logits, images.labels)
        columns, classes = in_use[logits[:, in_use].argmax(1)].unique(return_inverse=True)
        feature = self._raised(feature)
        centre = POWER_AND_CENTRING[self.options.opinion][1] * feature.mean(0)
        state = {
            "centre": centre,
            "classifier_bank": F.normalize(feature.sub_(centre), out=feature),
            "columns": columns,
            "class_sizes": classes.bincount(),
            "logit_scale": LOGIT_MARGIN / logit_lead(logits).mean().clamp_min(1e-6),
            "steady": self.steady_looks(images, logits.argmax(1)),
        }
        rows, votes = torch.arange(len(images)), None
        if self.options.opinion == "maps" and len(images) >= MIN_PROBE_IMAGES:
            state |= self.opinion(replace(images, labels=classes.tolist()))
            rows, votes = rows[held_out(len(images))], state.pop("held_out_votes")
        for name in ("classifier", "probe"):
            if (bank := state.get(f"{name}_bank")) is not None:
                sums = bank.new_zeros(len(columns), bank.shape[1])
                state[f"{name}_sums"] = sums.index_add_(0, classes, bank)
        some = slice(None, None, max(1, len(rows) // SCALING_IMAGES))
        agreement, distance = self.with_state(state)._of_training(
            rows[some], logits, None if votes is None else votes[some]
        )
        return state | {
            "usual_agreement": agreement.mean(),
            "usual_distance": distance.mean(),
            "distance_spread": distance.std().clamp_min(1e-4),
        }

    def _of_training(self, rows: Tensor, logits: Tensor, votes: Tensor | None) -> Tensor:
        """A and D of training images, each left out of the bank for its own."""
        device = self.classifier.device
        places = [bank[rows] for bank in self._banks]
        votes = None if votes is None else votes.to(device)
        return torch.stack(self._measure(logits[rows].to(device), votes, places, own=1)).cpu()

    def _raised(self, feature: Tensor) -> Tensor:
        return feature.abs().pow_(POWER_AND_CENTRING[self.options.opinion][0]).copysign_(feature)

    def _measure(
        self, logits: Tensor, votes: Tensor | None, places: list[Tensor], own: int = 0
    ) -> tuple[Tensor, Tensor]:
        """A and D. `own` is 1 for images that are in the bank."""
        state = self.state
        scaled = logits[:, state["columns"]] * state["logit_scale"]
        agreement = (scaled if votes is None else scaled + PROBE_VOTE * votes).logsumexp(1)
        counts = neighbor_counts(self.options.K, MOST_NEIGHBORS, state, classes := scaled.argmax(1))
        to_neighbor, to_centre = self.bank.kth_distance(places, counts + own), logits.new_zeros(())
        for name, place, weight in zip(
            ("classifier", "probe"), places, self._weights, strict=False
        ):
            centre = F.normalize(state[f"{name}_sums"][classes] - own * place)
            to_centre = to_centre + weight * (place - centre).square().sum(1)
        alone = state["class_sizes"][classes] <= own
        return agreement, torch.where(alone, to_neighbor, (to_neighbor + to_centre) / 2)

    def _weigh(self, looks: list[Tensors]) -> tuple[Tensor, Tensors, list[Tensor]]:
        options, state, votes, unusual = self.options, self.state, None, {}
        logits = torch.stack([look["logits"] for look in looks]).mean(0)
        vectors = [[self._raised(look["feature"]) - state["centre"] for look in looks]]
        if self._has_probe:
            contents = [torch.cat([look["content"], look["feature"]], 1) for look in looks]
            hidden, outputs = zip(
                *(run_probe(under("probe", state), x) for x in contents), strict=True
            )
            votes = torch.stack([class_evidence(x, state["ordinary"]) for x in outputs]).mean(0)
            vectors.append(list(hidden))
            unusual = {"texture": (float(options.texture_weight), looks[0]["texture"])}
            if options.content_weight:
                unusual["content"] = (float(options.content_weight), contents[0])
        places = [F.normalize(F.normalize(torch.stack(each), dim=2).sum(0)) for each in vectors]
        agreement, distance = self._measure(logits, votes, places)
        doubt = (state["usual_agreement"] - agreement).clamp_min(0)
        excess = (distance - state["usual_distance"]) / state["distance_spread"]
        excess = excess + FAR_WEIGHT * (excess - FAR).clamp_min(0)
        terms = {
            "agreement" if self._has_probe else "logits": -options.agreement_weight
            * DOUBT_WEIGHT
            * (doubt / DOUBT_SCALE).log1p(),
            "distance": -float(options.distance_weight) * excess,
        }
        for name, (weight, values) in unusual.items():
            terms[name] = -weight * unusualness(under(name, state), values).clamp_min(0)
        return looks[0]["logits"].argmax(1), terms, places

    def weigh(self, pixels: Tensor) -> tuple[Tensor, Tensors, list[Tensor]]:
        return self._weigh(self.look(pixels))

    def terms(self, pixels: Tensor) -> Tensors:
        return self.weigh(pixels)[1]

    def score_outputs(self, logits: Tensor, feature: Tensor | None) -> tuple[Tensor, Tensor]:
        if self._has_probe or self.state["steady"].sum() > 1 or feature is None:
            return super().score_outputs(logits, feature)
        pred, terms, _ = self._weigh([{"logits": logits, "feature": feature}])
        return pred, torch.stack(list(terms.values())).sum(0)
