"""What a teacher makes of a student's examples, and how far the student is from that."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ..core.execution import autocast
from ..students.base import Observer, Reading
from .recipe import StudentRecipe
from .turning import LabelError, TurnedBatch


@dataclass(frozen=True)
class Lesson(TurnedBatch):
    """The teacher sees each example just as the student does (Beyer et al. 2022)."""

    hidden: Tensor
    logits: Tensor

    @classmethod
    @torch.no_grad()
    def given_by(cls, teacher: Observer, batch: TurnedBatch) -> Self:
        def answers(x: Tensor) -> tuple[Tensor, Tensor]:
            found = teacher(x)
            return found.hidden.float(), found.logits.float()

        x = teacher.encode((batch.pixels + 1) * 127.5)
        with autocast(x.device, teacher.precision):
            return cls(batch.pixels, batch.targets, *teacher.batching.map(answers, x))


class Imitation(LabelError):
    """a CE + T^2 KL(teacher / T, student / T) + w (1 - cos of their hidden layers).

    CE is the cross-entropy with the labels. The second term is that of Hinton et al. 2015.
    """

    def __init__(self, network: Observer, recipe: StudentRecipe) -> None:
        super().__init__(network)
        self.recipe = recipe

    def errors(self, found: Reading, batch: TurnedBatch) -> Tensor:
        assert isinstance(batch, Lesson)
        recipe, heat = self.recipe, self.recipe.temperature
        own, taught = ((x.float() / heat).log_softmax(1) for x in (found.logits, batch.logits))
        return (
            recipe.label_weight * super().errors(found, batch)
            + heat**2 * F.kl_div(own, taught, reduction="none", log_target=True).sum(1)
            + recipe.hidden_weight * (1 - F.cosine_similarity(found.hidden.float(), batch.hidden))
        )
