"""DiffKNN with a trained student as the second opinion."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from ...classifiers.maps import channel_statistics
from ...core.execution import autocast
from ...core.files import Tensors
from ...data.images import ImageSet
from ...networks import Network
from ...students.base import TURNS, Observer
from ...students.loading import read_observer
from ..stages import ImageStage, SetStage
from ..with_denoiser import require_size
from .classes import matching_columns
from .gaussian import fit_gaussians
from .with_network import NetworkDiffKNN, Opinion

# How the student is shown the image: quarter turns, and whether mirrored first.
SHOWINGS = ((0, False), (0, True), (1, False), (2, True), (3, False))


@dataclass(frozen=True, eq=False)
class Readings(ImageStage):
    """An `Opinion`, side by side.

    Its evidence is the logit of each class in the true turn, less the mean logit, averaged over the
    showings. Unlike a probability, that stays low where the student recognises nothing.
    """

    student: Observer
    count: int

    @property
    def _showings(self) -> list[tuple[int, bool]]:
        knows_mirror = self.student.knows_mirror
        usable = dict.fromkeys((turn, mirrored and knows_mirror) for turn, mirrored in SHOWINGS)
        return list(usable)[: self.count]

    def compute(self, pixels: Tensor, *_: Tensor) -> Tensor:
        return torch.cat(self.student.batching.map(self._read, pixels), 1)

    def _read(self, pixels: Tensor) -> Opinion:
        x, showings = self.student.encode(pixels), self._showings
        with autocast(x.device, self.student.precision):
            readings = [
                self.student((x.flip(3) if mirrored else x).rot90(turn, (2, 3)))
                for turn, mirrored in showings
            ]
        evidence = [
            (x.logits.float() - x.logits.float().mean(1, True)).unflatten(1, (TURNS, -1))[:, turn]
            for x, (turn, _) in zip(readings, showings, strict=True)
        ]
        upright = (x for x, (turn, _) in zip(readings, showings, strict=True) if not turn)
        hidden = torch.stack([F.normalize(x.hidden.float()) for x in upright]).mean(0)
        early, content, *_ = readings[0]
        texture = torch.cat([channel_statistics(maps.float(), 1e-6) for maps in early], 1)
        return Opinion(texture, content.float(), hidden, torch.stack(evidence).mean(0))

    @cached_property
    def _widths(self) -> list[int]:
        blank = torch.zeros(1, 3, *self.student.shape[1:], dtype=torch.uint8)
        return [part.shape[1] for part in self._read(blank)]

    def parts(self, rows: Tensor) -> Opinion:
        return Opinion(*rows.split(self._widths, 1))


@dataclass(frozen=True, eq=False)
class StudentSurvey(SetStage):
    """The Gaussians and the bank of the training images, and the student's `votes` on them."""

    readings: Readings

    def compute(self, *sets: ImageSet) -> Tensors:
        found = self.readings.parts(sets[0].map(self.readings.compute, "Student"))
        return fit_gaussians({"texture": found.texture, "content": found.content}) | {
            "probe_bank": F.normalize(found.hidden),
            "votes": found.evidence.argmax(1),
            "usual_evidence": found.evidence.amax(1).mean(),
        }


class StudentDiffKNN(NetworkDiffKNN):
    """The student is trained already, so fitting needs no labels."""

    def prepare(self) -> None:
        super().prepare()
        self.student = self.context.network(read_observer, self.options.student)
        require_size("student", self.student, self.classifier.shape, self.options)
        self.readings = Readings(self.student, self.options.showings)
        self.student_survey = StudentSurvey(Readings(self.student, 1))

    def networks(self) -> dict[str, Network]:
        return {"student": self.student}

    def learn_opinion(self, images: ImageSet, pred: Tensor) -> Tensors:
        state = self.student_survey(images)
        votes = state.pop("votes")
        return state | {"classes": votes.unique(), "columns": matching_columns(pred, votes)}

    def consult(self, pixels: Tensor) -> Opinion:
        found = self.readings.parts(self.readings(pixels))
        evidence = found.evidence[:, self.state["classes"]] - self.state["usual_evidence"]
        return found._replace(evidence=evidence)
