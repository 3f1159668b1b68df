"""Training a teacher or a student to tell each image's class and turn."""

from collections.abc import Sequence
from functools import cached_property

import torch

from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..core.processes import world_size
from ..data.images import ImageSet
from ..denoisers.loading import read_unet
from ..networks import Card
from ..students.base import CARD_FILE, Layout, Manifest, Observer
from ..students.loading import observer_folder, read_observer
from ..students.student import Student
from ..students.teacher import Teacher
from .building import SOURCE
from .examples import Batch, Examples, Objective
from .lessons import Imitation, Lesson
from .loop import Training
from .muon import Muon
from .recipe import (
    DEFAULT_IMAGE_SIZE,
    MAX_DEFAULT_SIZE,
    ObserverRecipe,
    StudentRecipe,
    TeacherRecipe,
)
from .turning import LabelError, TurnedBatch, TurnedExamples

MIN_BATCH = 3  # so that no piece of a batch is a single image


def build_observer(
    recipe: ObserverRecipe, classes: int, data_size: int | None, seen: Sequence[str] = ()
) -> Observer:
    """The teacher or the student before training."""
    torch.manual_seed(recipe.seed)
    card = Card(classes=classes, seen=list(seen), training={"recipe": recipe.model_dump()})
    if isinstance(recipe, TeacherRecipe):
        return _new_teacher(recipe, card)
    assert isinstance(recipe, StudentRecipe)
    if recipe.pretrained != "none":
        return _continued_student(recipe, card)
    size = recipe.image_size or min(data_size or DEFAULT_IMAGE_SIZE, MAX_DEFAULT_SIZE)
    if recipe.teacher == "required":
        raise DiffNBError(
            "a student needs --set teacher=FOLDER, from `diffnb train --config teacher`; "
            "--config scratch trains one without"
        )
    if taught := recipe.teacher != "none":
        teacher = Manifest.read(observer_folder(recipe.teacher))
        if teacher.layout.kind != "teacher" or teacher.card.classes != classes:
            raise DiffNBError(f"{recipe.teacher} is not a teacher of {classes} classes")
        if teacher.card.unfinished:
            raise DiffNBError(f"the teacher {recipe.teacher} is at {teacher.card.unfinished}")
        card, size = card.descended_from(teacher.card), recipe.image_size or teacher.layout.size
    widths, blocks = recipe.widths, recipe.blocks
    layout = Layout(kind="student", size=size, widths=widths, blocks=blocks, taught=taught)
    return Student(layout, card, SOURCE)


def _continued_student(recipe: StudentRecipe, card: Card) -> Student:
    """It drops any estimate of a teacher's hidden layer, which nothing would keep true."""
    if recipe.teacher not in ("required", "none"):
        raise DiffNBError("a student starts from `pretrained` or learns from a `teacher`, not both")
    start = read_observer(recipe.pretrained)
    if not isinstance(start, Student) or start.classes != card.classes:
        raise DiffNBError(f"{recipe.pretrained} is not a student of {card.classes} classes")
    student = Student(start.layout.replace(taught=False), card.descended_from(start.card), SOURCE)
    student.load_state_dict(start.state_dict(), strict=False)
    return student


def _new_teacher(recipe: TeacherRecipe, card: Card) -> Teacher:
    if recipe.pretrained == "required":
        raise DiffNBError(
            "a teacher needs --set pretrained=DENOISER, a UNet of your in-distribution images; "
            "`diffnb train --config backbone` makes one"
        )
    backbone = read_unet(recipe.pretrained)
    _, height, width = backbone.shape
    if height != width:
        raise DiffNBError(f"a teacher turns its images, and {backbone.source}'s are not square")
    if recipe.timestep > backbone.schedule.last:
        raise DiffNBError(f"timestep is past the denoiser's last, {backbone.schedule.last}")
    layout = Layout(kind="teacher", size=height, timestep=recipe.timestep)
    teacher = Teacher(backbone, layout, card.descended_from(backbone.card), SOURCE)
    teacher.freeze(min(recipe.frozen_levels, len(backbone.unet.down_blocks) - 1))
    return teacher


class ObserverTraining(Training[Observer, ObserverRecipe]):
    card_file = CARD_FILE
    examples: TurnedExamples

    @property
    def kind(self) -> str:
        return self.network.layout.kind

    def _objective(self) -> Objective:
        if min(self.batching.size, self.recipe.batch_size // world_size()) < MIN_BATCH:
            raise DiffNBError(f"a {self.kind}'s batch norms need {MIN_BATCH} images in each pass")
        return LabelError(self.network)

    def _examples(self, images: ImageSet) -> Examples:
        return TurnedExamples(images, self.recipe, self.network)


class StudentTraining(ObserverTraining):
    recipe: StudentRecipe

    def _optimizer(self) -> torch.optim.Optimizer:
        lr, decay = self.recipe.lr, self.recipe.weight_decay
        return Muon(self.weights.values(), lr, decay, bfloat16=self.precision == "bf16")

    def _objective(self) -> Objective:
        untaught = super()._objective()
        return Imitation(self.network, self.recipe) if self.network.layout.taught else untaught

    @cached_property
    def teacher(self) -> Observer:
        execution = Execution(self.network.device, self.precision, self.recipe.compile)
        return read_observer(self.recipe.teacher).prepare(execution)

    def train_step(self, batch: Batch) -> float:
        assert isinstance(batch, TurnedBatch)
        taught = self.network.layout.taught
        return super().train_step(Lesson.given_by(self.teacher, batch) if taught else batch)
