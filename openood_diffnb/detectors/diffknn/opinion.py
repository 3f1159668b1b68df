"""Learning the second opinion: a probe and two Gaussians on the denoiser's activations."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from ...core.files import Tensors, prefixed
from ...core.options import Listed
from ...data.images import ImageSet
from ..stages import SetStage
from ..with_denoiser import Seeded
from .activations import Activations
from .gaussian import fit_gaussian
from .probe import ordinary_views, run_probe, train_probe
from .views import ORIGINAL, View, chosen_views, plan_copies

MIN_IMAGES = 20
HOLD_OUT_EVERY = 10
CHUNK = 96


class ProbeRecipe(Seeded):
    probe_images: int = Field(ge=MIN_IMAGES, le=200_000)
    probe_epochs: int = Field(ge=1, le=1000)
    views: Listed[Literal["rotation", "wrap", "colour"]]


@dataclass(frozen=True, eq=False)
class SecondOpinion(SetStage):
    activations: Activations
    recipe: ProbeRecipe

    def describe(self, pixels: Tensor) -> list[Tensor]:
        """The texture and the content vectors."""
        return list(self.activations(pixels).tensor_split([self.activations.texture_size], 1))

    def _describe_copies(self, images: ImageSet, rows: np.ndarray, view: View) -> list[Tensor]:
        chosen = images.select(rows.tolist())

        def describe(pixels: Tensor, places: range) -> Tensor:
            pairs = zip(pixels, rows[places].tolist(), strict=True)
            return self.activations(torch.stack([view.alter(*pair) for pair in pairs]))

        both = chosen.map_rows(describe, f"Activations ({view.family})", CHUNK)
        return list(both.tensor_split([self.activations.texture_size], 1))

    def compute(self, *sets: ImageSet) -> Tensors:
        (images,), recipe = sets, self.recipe
        labels = torch.tensor(images.labels).unique(return_inverse=True)[1]
        classes, views = int(labels.max()) + 1, chosen_views(recipe.views)
        held = torch.arange(len(images)) % HOLD_OUT_EVERY == HOLD_OUT_EVERY - 1
        texture, content = self._describe_copies(images, np.arange(len(images)), ORIGINAL)
        vectors, targets = [content[~held]], [labels[~held]]
        for number, view in enumerate(views[1:], 1):
            rows = plan_copies(len(images), recipe.probe_images, view)
            rows = rows[~held.numpy()[rows]]
            vectors.append(self._describe_copies(images, rows, view)[1])
            targets.append(labels[rows] + number * classes)
        examples = torch.cat(vectors), torch.cat(targets)
        probe = train_probe(*examples, len(views) * classes, recipe.probe_epochs, recipe.seed)
        hidden, logits = run_probe(probe, content)
        return {
            **prefixed("probe", probe),
            **prefixed("texture", fit_gaussian(texture[~held], texture[held])),
            **prefixed("content", fit_gaussian(content[~held], content[held])),
            "ordinary": ordinary_views(logits[held], labels[held], classes),
            "probe_bank": F.normalize(hidden),
        }
