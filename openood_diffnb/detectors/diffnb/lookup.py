"""DiffNB with the exact denoiser, whose neighbours are training images and can be looked up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.files import Tensors
from ...data.images import ImageSet
from ...data.pixels import resize
from ...denoisers.exact import describe_exact
from ..base import Detector
from ..features import Features, bank_limit
from ..nearest import neighbor_counts
from ..stages import SetStage
from . import formula
from .options import DiffNBOptions

THUMBNAIL_SIDE = 16


def _side(shape: Sequence[int]) -> int:
    return min(THUMBNAIL_SIDE, *shape)


def thumbnails(pixels: Tensor) -> Tensor:
    side = _side(pixels.shape[2:])
    return resize(pixels / 127.5 - 1, (side, side)).flatten(1)


def principal_projection(centred: Tensor, count: int) -> Tensor:
    """Onto the first principal components, each divided by the root of its singular value."""
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(centred))
    floor = 1e-4 * variances[-1] + 1e-12
    return (axes * variances.clamp_min(floor) ** -0.25)[:, -count:].float().contiguous()


def sketch(pixels: Tensor, state: Tensors) -> Tensor:
    """A unit vector that stands for the image's coarse layout and colours."""
    return F.normalize((thumbnails(pixels) - state["centre"]) @ state["projection"])


@dataclass(frozen=True, eq=False)
class NeighborBank(SetStage):
    """Each training image's class, sketch and classifier outputs, and how to sketch another."""

    features: Features
    in_pixels: bool
    components: int

    def values(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the images in the detection space."""
        logits, values = self.features.of(pixels)
        return logits, pixels.flatten(1) / 255 if self.in_pixels else values

    def compute(self, *sets: ImageSet) -> Tensors:
        def describe(pixels: Tensor) -> Tensor:
            logits, values = self.values(pixels)
            return torch.column_stack([logits.argmax(1), thumbnails(pixels), values])

        (images,), classifier = sets, self.features.outputs.classifier
        rows = images.map(describe, "Features", classifier.max_batch)
        pred, small, values = rows.tensor_split([1, 1 + 3 * _side(classifier.shape) ** 2], 1)
        centre = small.mean(0)
        projection = principal_projection(small.sub_(centre), self.components)
        return {
            "classes": pred[:, 0].long(),
            "centre": centre,
            "projection": projection,
            "sketches": F.normalize(small @ projection),
            "values": values.contiguous(),
        }


class LookupDiffNB(Detector[DiffNBOptions]):
    """`formula.confidence`, over the training images of the predicted class that look most alike.

    A sampler run on the exact denoiser ends on such an image, so the classifier's outputs for
    every possible neighbour are stored at fitting, and neither model runs on a neighbour.
    """

    options_type = DiffNBOptions

    @property
    def classifier_outputs(self) -> tuple[str, ...]:
        return formula.outputs_for(self.options)

    def prepare(self) -> None:
        in_pixels = self.options.space == "image"
        self.bank = NeighborBank(Features(self.outputs), in_pixels, self.options.components)

    def reference_images(self, train: ImageSet) -> ImageSet:
        width = train.image_bytes if self.bank.in_pixels else self.outputs.widths[-1]
        return train.sample(min(self.options.bank_images, bank_limit(width)))

    def learn(self, train: ImageSet) -> Tensors:
        state = self.bank(self.reference_images(train))
        places = formula.place(state.pop("values"), self.options)
        sizes = state["classes"].bincount(minlength=self.classifier.classes)
        return {**state, "places": places, "class_sizes": sizes}

    def _compare(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the bank rows of the neighbours, and the distances to them."""
        state, options = self.state, self.options
        logits, values = self.bank.values(pixels)
        pred, sketches = logits.argmax(1), sketch(pixels, state)
        rows = pred.new_zeros(len(pred), int(options.repeats))
        absent = torch.ones_like(rows, dtype=torch.bool)
        for label in pred.unique():
            asking, members = pred == label, state["classes"] == label
            members = (members | ~members.any()).nonzero()[:, 0]  # an empty class stands for all
            count = min(rows.shape[1], len(members))
            found = (sketches[asking] @ state["sketches"][members].T).topk(count).indices
            rows[asking, :count], absent[asking, :count] = members[found], False
        apart = formula.distances(formula.place(values, options), state["places"][rows], options)
        return logits, rows, apart.masked_fill(absent, torch.inf)

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits, _, apart = self._compare(pixels)
        pred, counts = logits.argmax(1), (~apart.isinf()).sum(1)
        if closest := int(self.options.closest):
            counts = counts.minimum(neighbor_counts("auto", closest, self.state, pred))
        return pred, formula.confidence(apart, counts, logits, self.options)

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        _, rows, apart = self._compare(pixels)
        return rows.gather(1, apart.argsort(1))[:, : min(count, int(apart.isfinite().sum(1).min()))]

    def declarations(self) -> dict[str, Any]:
        return super().declarations() | {"extra_model": describe_exact(len(self.state["classes"]))}

    @property
    def holds_images(self) -> bool:
        """A few dozen components of a photograph show only patches of colour."""
        detailed = 4 * self.options.components >= len(self.state["centre"])
        return detailed or self.options.space not in ("logits", "feature")
