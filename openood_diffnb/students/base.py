"""What a teacher and a student share: both tell an image's class, and which way up it is."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ..core.files import Tensors, write_tensors
from ..core.hashing import digest
from ..core.options import Options
from ..denoisers.winograd import use_winograd
from ..networks import Card, Network, NetworkManifest

STUDENT_FORMAT = 1
CARD_FILE, WEIGHTS_FILE, BACKBONE = "student.json", "weights.safetensors", "backbone"
TURNS = 4  # quarter turns, anticlockwise
HIDDEN = 256


class Layout(Options):
    kind: Literal["teacher", "student"]
    size: int
    timestep: int = 0
    widths: list[int] = []
    blocks: list[int] = []
    taught: bool = False


class Manifest(NetworkManifest):
    file = CARD_FILE
    format: int = STUDENT_FORMAT
    layout: Layout


class Reading(NamedTuple):
    early: list[Tensor]  # maps, whose statistics are the image's texture
    content: Tensor
    hidden: Tensor  # the teacher's hidden layer, or a student's estimate of it
    logits: Tensor  # N × (TURNS × classes)


class Observer(Network):
    def __init__(self, layout: Layout, card: Card, source: str) -> None:
        super().__init__((3, layout.size, layout.size), card, source)
        self.layout, self.classes = layout, card.classes or 0

    @abstractmethod
    def forward(self, x: Tensor) -> Reading: ...

    @property
    def knows_mirror(self) -> bool:
        """Whether it was trained on mirrored images too: a digit has none."""
        return bool(self.card.training.get("recipe", {}).get("flip"))

    @cached_property
    def fingerprint(self) -> str:
        described = self.layout.model_dump(), self.knows_mirror
        return digest(self.state_dict(), *described, self.precision)

    def speed_up(self, compile: bool) -> None:
        nn.Module.to(self, memory_format=torch.channels_last)
        if compile:
            self.compile(dynamic=False)
        elif self.suits_winograd and not any(x.requires_grad for x in self.parameters()):
            use_winograd(self)

    def own_weights(self) -> Tensors:
        return self.state_dict()

    def write(self, folder: Path) -> None:
        write_tensors(folder / WEIGHTS_FILE, self.own_weights())
        Manifest(card=self.card, layout=self.layout).write(folder)
