"""Training a teacher or a student to tell each image's class and turn."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..core.processes import tell, world_size
from ..data.images import ImageSet
from ..denoisers.loading import read_unet
from ..networks import Card
from ..students.base import CARD_FILE, Layout, Observer
from ..students.loading import read_observer
from ..students.student import Student
from ..students.teacher import Teacher
from .building import SOURCE
from .examples import Batch, Examples, Objective
from .loop import Training
from .recipe import (
    DEFAULT_IMAGE_SIZE,
    MAX_DEFAULT_SIZE,
    ObserverRecipe,
    StudentRecipe,
    TeacherRecipe,
)
from .turning import TurnedBatch, TurnedExamples

MIN_BATCH = 3  # so that no piece of a batch is a single image


class LabelError(Objective):
    """The cross-entropy with the class and the turn (Lee et al. 2020)."""

    def __init__(self, network: Observer) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: TurnedBatch) -> tuple[Tensor, Tensor]:
        logits = self.network(batch.pixels).logits.float()
        errors = F.cross_entropy(logits, batch.targets, reduction="none")
        return errors, errors

    @torch.no_grad()
    def mean_error(self, batch: Batch) -> float:
        assert isinstance(batch, TurnedBatch)
        network = self.network.eval()
        (logits,) = network.batching.map(lambda x: [network(x).logits], batch.pixels)
        right = logits.argmax(1) == batch.targets.argmax(1)
        tell("Class and turn are right for %.1f%%", 100 * right.float().mean().item())
        return F.cross_entropy(logits, batch.targets).item()


class Imitation(LabelError):
    """T^2 KL(teacher's softmax(l / T), student's) + w (1 - cos(teacher's hidden layer, student's)).

    Both see the same varied image (Hinton et al. 2015; Beyer et al. 2022).
    """

    def __init__(self, student: Observer, teacher: Observer, recipe: StudentRecipe) -> None:
        super().__init__(student)
        self.ask_teacher, self.recipe = teacher.__call__, recipe  # not a part to be trained

    def forward(self, batch: TurnedBatch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            wanted = self.ask_teacher(batch.pixels)
        found, heat = self.network(batch.pixels), self.recipe.temperature
        ours, theirs = ((x.logits.float() / heat).log_softmax(1) for x in (found, wanted))
        divergence = F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
        apart = 1 - F.cosine_similarity(found.hidden.float(), wanted.hidden.float())
        losses = heat**2 * divergence + self.recipe.hidden_weight * apart
        return losses, losses


def build_observer(
    recipe: ObserverRecipe, classes: int, data_size: int | None, seen: Sequence[str] = ()
) -> Observer:
    """The teacher or the student before training."""
    torch.manual_seed(recipe.seed)
    card = Card(classes=classes, seen=list(seen), training={"recipe": recipe.model_dump()})
    if isinstance(recipe, TeacherRecipe):
        return _new_teacher(recipe, card)
    assert isinstance(recipe, StudentRecipe)
    size = recipe.image_size or min(data_size or DEFAULT_IMAGE_SIZE, MAX_DEFAULT_SIZE)
    if recipe.teacher == "required":
        raise DiffNBError(
            "a student needs --set teacher=FOLDER, from `diffnb train --config teacher`; "
            "teacher=none trains it from scratch"
        )
    if taught := recipe.teacher != "none":
        teacher = read_observer(recipe.teacher)
        if not isinstance(teacher, Teacher) or teacher.classes != classes:
            raise DiffNBError(f"{recipe.teacher} is not a teacher of {classes} classes")
        if teacher.card.unfinished:
            raise DiffNBError(f"the teacher {recipe.teacher} is at {teacher.card.unfinished}")
        if teacher.shape[0] != 3 or recipe.image_size not in (0, teacher.layout.size):
            raise DiffNBError(f"the teacher {recipe.teacher} takes images of {teacher.shape}")
        card, size = _descended(card, teacher.card), teacher.layout.size
    widths, blocks = recipe.widths, recipe.blocks
    layout = Layout(kind="student", size=size, widths=widths, blocks=blocks, taught=taught)
    return Student(layout, card, SOURCE)


def _descended(card: Card, parent: Card) -> Card:
    """A network has seen what its parent has, and its card tells how that was trained."""
    return card.replace(
        seen=sorted({*card.seen, *parent.seen}),
        outlier_data=parent.outlier_data,
        training=card.training | {"parent": parent.training},
    )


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
    if recipe.frozen_levels >= (levels := len(backbone.unet.down_blocks)):
        raise DiffNBError(f"frozen_levels must be below the {levels} levels of {backbone.source}")
    layout = Layout(kind="teacher", size=height, timestep=recipe.timestep)
    teacher = Teacher(backbone, layout, _descended(card, backbone.card), SOURCE)
    teacher.freeze(recipe.frozen_levels)
    return teacher


class ObserverTraining(Training[Observer, ObserverRecipe]):
    card_file = CARD_FILE

    @property
    def kind(self) -> str:
        return self.network.layout.kind

    def _objective(self) -> Objective:
        network, recipe = self.network, self.recipe
        if min(self.batching.size, recipe.batch_size // world_size()) < MIN_BATCH:
            raise DiffNBError(f"a {self.kind}'s batch norms need {MIN_BATCH} images in each pass")
        if not (isinstance(recipe, StudentRecipe) and network.layout.taught):
            return LabelError(network)
        execution = Execution(network.device, self.precision, recipe.compile)
        return Imitation(network, read_observer(recipe.teacher).prepare(execution), recipe)

    def _examples(self, images: ImageSet) -> Examples:
        return TurnedExamples(images, self.recipe, self.network)
