"""What the trained networks that detectors use have in common: denoisers and students."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from .core.batching import Batching
from .core.execution import Execution, Precision
from .core.files import read_manifest, write_manifest
from .core.options import Options
from .data.pixels import resize, to_pixels

NETWORK_OPTIONS = ("denoiser", "student")  # those of our detectors that may be paths


class Card(Options):
    """What is known about how a network was trained."""

    classes: int | None = None  # None if it came from elsewhere; 0 if unconditional
    no_class_trained: bool = True
    outlier_data: bool = False
    patch: int = Field(
        default=1, ge=1
    )  # its UNet sees squares of this many pixels a side as channels
    seen: list[str] = []  # the names of the data sets, where they are known
    training: dict[str, Any] = {}

    @property
    def unfinished(self) -> str | None:
        """How far its training has come, if that is not all the way."""
        recipe, steps = self.training.get("recipe", {}), self.training.get("steps", 0)
        # Format 1 gives only the step of the saved weights, which `keep_best` may leave behind.
        reached = self.training.get("reached", None if recipe.get("keep_best") else steps)
        if reached is None or reached >= recipe.get("steps", 0):
            return None
        return f"step {reached} of {recipe['steps']}"

    @property
    def recipes(self) -> Iterator[dict[str, Any]]:
        """Its own, and then those of its ancestors."""
        training = self.training
        while training:
            yield training.get("recipe", {})
            training = training.get("parent", {})

    def descended_from(self, parent: Card) -> Self:
        """A network has seen what its parent has, and its card tells how that was trained."""
        return self.replace(
            seen=sorted({*self.seen, *parent.seen}),
            outlier_data=self.outlier_data or parent.outlier_data,
            training=self.training | {"parent": parent.training},
        )


class NetworkManifest(Options):
    """The JSON file that describes a network's folder. `format` defaults to the newest."""

    file: ClassVar[str]
    format: int
    card: Card

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file
        return cls.parse(read_manifest(path, cls.model_fields["format"].default), str(path))

    def write(self, folder: Path) -> None:
        write_manifest(folder / self.file, self.model_dump())


class Network(nn.Module, ABC):
    """Takes images of one `shape`, scaled to [-1, 1]. `source` is where it was loaded from."""

    def __init__(self, shape: tuple[int, int, int], card: Card, source: str) -> None:
        super().__init__()
        self.shape, self.card, self.source = shape, card, source
        self.batch_size: int | None = None
        self.precision: Precision = "fp32"

    @property
    @abstractmethod
    def max_batch(self) -> int:
        """How many images one pass takes efficiently."""

    @cached_property
    def batching(self) -> Batching:
        return Batching(self.max_batch, self.device)

    def limited(self, images: int) -> int:
        return max(1, min(images, self.batch_size or images))

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that changes whenever the outputs might."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What a table of results calls it."""

    @property
    def name_and_size(self) -> str:
        millions = sum(weight.numel() for weight in self.parameters()) / 1e6
        name = Path(self.source).name if Path(self.source).is_absolute() else self.source
        return f"{name} ({millions:.1f} M parameters)"

    def prepare(self, execution: Execution) -> Self:
        """Get ready for inference."""
        self.batch_size, self.precision = execution.batch_size, execution.number_type
        self.eval().requires_grad_(False).to(execution.device).speed_up(execution.compile)
        return self

    @property
    def suits_winograd(self) -> bool:
        return self.device.type == "cpu" and self.precision == "fp32"

    def speed_up(self, compile: bool) -> None:
        """Take the fastest form for the device that it is on."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write a self-contained copy into an empty folder."""

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    def encode(self, pixels: Tensor) -> Tensor:
        """uint8 RGB images of any size to the network's input."""
        return self._scaled(pixels.to(self.device))

    def _scaled(self, pixels: Tensor) -> Tensor:
        x = resize(pixels / 127.5 - 1, self.shape[1:])
        return x.mean(1, keepdim=True) if self.shape[0] == 1 else x

    @staticmethod
    def decode(x: Tensor) -> Tensor:
        return to_pixels((x + 1) / 2).expand(-1, 3, -1, -1).cpu()

    def as_seen(self, pixels: Tensor) -> Tensor:
        """uint8 RGB images at the network's size, and grey if it has one channel."""
        return self.decode(self._scaled(pixels))
