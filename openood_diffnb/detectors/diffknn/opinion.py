"""Learning the second opinion: a probe and two Gaussians on some network's activations."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.files import Tensors, prefixed
from ...data.images import ImageSet
from ..stages import SetStage
from ..with_denoiser import Seeded
from .gaussian import fit_gaussians, held_out
from .options import Views
from .probe import class_evidence, ordinary_views, run_probe, train_probe
from .views import ORIGINAL, View, chosen_views, plan_copies

CHUNK = 96


class Source(Protocol):
    """A stage that gives each image's texture, followed by its content."""

    @property
    def texture_size(self) -> int: ...

    def __call__(self, pixels: Tensor) -> Tensor: ...


class ProbeRecipe(Seeded):
    view_images: int  # the budget of which each view gets its share
    probe_epochs: int
    views: Views


@dataclass(frozen=True, eq=False)
class SecondOpinion(SetStage):
    activations: Source
    recipe: ProbeRecipe
    with_content: bool = True

    def describe(self, pixels: Tensor) -> list[Tensor]:
        """The texture and the content vectors."""
        return list(self.activations(pixels).tensor_split([self.activations.texture_size], 1))

    def _describe_copies(self, images: ImageSet, rows: np.ndarray, view: View) -> list[Tensor]:
        chosen = images.select(rows.tolist())

        def describe(pixels: Tensor, places: range) -> Tensor:
            pairs = zip(pixels, rows[places].tolist(), strict=True)
            return self.activations(torch.stack([view.alter(*pair) for pair in pairs]))

        both = chosen.map_rows(describe, f"Activations ({view.family})", min(CHUNK, chosen.chunk))
        return list(both.tensor_split([self.activations.texture_size], 1))

    def compute(self, *sets: ImageSet) -> Tensors:
        (images,), recipe = sets, self.recipe
        labels = torch.tensor(images.labels).unique(return_inverse=True)[1]
        classes, views = int(labels.max()) + 1, chosen_views(recipe.views)
        held = held_out(len(images))
        texture, content = self._describe_copies(images, np.arange(len(images)), ORIGINAL)
        vectors, targets = [content[~held]], [labels[~held]]
        for number, view in enumerate(views[1:], 1):
            rows = plan_copies(len(images), recipe.view_images, view)
            rows = rows[~held.numpy()[rows]]
            vectors.append(self._describe_copies(images, rows, view)[1])
            targets.append(labels[rows] + number * classes)
        examples = torch.cat(vectors), torch.cat(targets)
        del vectors
        probe = train_probe(*examples, len(views) * classes, recipe.probe_epochs, recipe.seed)
        del examples
        hidden = torch.cat([run_probe(probe, part)[0] for part in content.split(4096)])
        logits = run_probe(probe, content[held])[1]
        ordinary = ordinary_views(logits, labels[held], classes)
        gaussians = {"texture": texture} | ({"content": content} if self.with_content else {})
        return {
            **prefixed("probe", probe),
            **fit_gaussians(gaussians),
            "ordinary": ordinary,
            "held_out_votes": class_evidence(logits, ordinary),
            "probe_bank": F.normalize(hidden),
        }
