"""What a teacher makes of the training images. It is too costly to ask in every epoch."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ..core.execution import autocast
from ..data.images import ImageSet
from ..students.base import HIDDEN, TURNS, Observer


def _answers(teacher: Observer, turn: int, pixels: Tensor) -> Tensor:
    x = teacher.encode(pixels).rot90(turn, (2, 3))
    with autocast(x.device, teacher.precision):
        (hidden,) = teacher.batching.map(lambda part: [teacher(part).hidden], x)
    return F.normalize(hidden.float()).half()


@dataclass(frozen=True)
class Lessons:
    asked: Tensor  # TURNS × images: whether the teacher was shown that
    answers: Tensor  # a row of zeros, then its unit hidden layer for each of those

    @classmethod
    def given_by(cls, teacher: Observer, images: ImageSet, turned_share: float, seed: int) -> Self:
        """For every upright image, and for a share of those in each other turn."""
        chances = torch.rand(TURNS, len(images), generator=torch.Generator().manual_seed(seed))
        asked = (chances < turned_share).index_fill(0, torch.tensor(0), True)
        answers = [
            images.select(rows).map(partial(_answers, teacher, turn), "Teacher")
            for turn, chosen in enumerate(asked)
            if (rows := chosen.nonzero()[:, 0].tolist())
        ]
        return cls(asked, torch.cat([torch.zeros(1, HIDDEN).half(), *answers]))

    def about(self, rows: Tensor, turns: Tensor) -> Tensor:
        """The answer for each image and turn, or zeros where the teacher was not asked."""
        places = self.asked.flatten().cumsum(0).view_as(self.asked) * self.asked
        return self.answers[places[turns.cpu(), rows]].to(turns.device).float()
