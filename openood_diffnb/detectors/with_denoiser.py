"""What the diffusion detectors share: choosing, loading and checking the denoiser."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from pydantic import Field
from torch import Tensor

from ..classifiers.base import Outputs
from ..core.errors import DiffNBError
from ..core.files import Tensors
from ..core.options import Options
from ..data.images import ImageSet
from ..denoisers.base import Denoiser
from ..denoisers.catalogue import offered_for
from ..denoisers.class_order import misplaced_labels
from ..denoisers.exact import EXACT, MAX_SIDE, ExactDenoiser
from ..networks import Network
from .base import Context, Detector
from .features import Features
from .stages import SetStage


class Seeded(Options):
    seed: int = Field(ge=0, lt=2**32)


class DenoiserOptions(Seeded):
    denoiser: str = Field(min_length=1)
    resize: bool


class BankOptions(DenoiserOptions):
    """Of a method that can use the exact denoiser."""

    bank_images: int = Field(ge=1, le=1_000_000)


def ask_for_denoiser(reason: str, context: Context, conditional: bool) -> NoReturn:
    ready = " or ".join(f"denoiser={name}" for name in offered_for(context.data_name, conditional))
    raise DiffNBError(
        f"{reason}. {f'Set {ready}, or train' if ready else 'Train'} one with\n"
        f"    diffnb train {context.train_arguments} --out runs/denoiser\n"
        "and then set the option denoiser=runs/denoiser."
    )


def choose_denoiser[OptionsT: DenoiserOptions](
    options: OptionsT, context: Context, conditional: bool, otherwise: str | None = None
) -> OptionsT:
    """Say what `denoiser=auto` means: the data set's default, or else `otherwise`."""
    if options.denoiser != "auto":
        return options
    defaults = offered_for(context.data_name, conditional, only_defaults=True)
    if source := next(iter(defaults), otherwise):
        return options.replace(denoiser=source)
    reason = (
        "this needs a class-conditional denoiser, and none is set"
        if conditional
        else "this needs a denoiser of your in-distribution images: one that has seen an OOD set "
        "makes the result invalid"
    )
    ask_for_denoiser(reason, context, conditional)


def require_size(
    kind: str, network: Network, size: Sequence[int], options: DenoiserOptions
) -> None:
    if network.shape[1:] != size and not options.resize:
        raise DiffNBError(
            f"the {kind} {network.source} has the wrong size: it takes {network.shape[1]} × "
            f"{network.shape[2]} images, and these are {size[0]} × {size[1]}. If that is intended, "
            "--set resize=true."
        )


@dataclass(frozen=True, eq=False)
class ClassOrder(SetStage):
    """`misplaced_labels`, as rows of a label and the class that it draws."""

    denoiser: Denoiser
    logits: Outputs

    def compute(self, *_: ImageSet) -> Tensors:
        found = misplaced_labels(self.denoiser, self.logits.classifier)
        return {"misplaced": torch.tensor(list(found.items()))}


class DiffusionDetector[OptionsT: DenoiserOptions](Detector[OptionsT]):
    """A detector with a network, or with the exact denoiser of the images in its state."""

    denoiser: Denoiser

    @property
    def needs_classes(self) -> bool:
        return False

    @property
    def is_exact(self) -> bool:
        return self.options.denoiser == EXACT

    @property
    def needs_training_images(self) -> bool:
        return self.is_exact

    @property
    def holds_images(self) -> bool:
        return "images" in self.state

    @property
    def draws_classifier_classes(self) -> bool:
        """Whether a network's labels are taken to be the classifier's classes."""
        return self.needs_classes and not self.is_exact

    def prepare(self) -> None:
        logits = Outputs(self.classifier, ("logits",))
        self.denoiser = self._exact_denoiser() if self.is_exact else self._network()
        self.logits, self.class_order = Features(logits), ClassOrder(self.denoiser, logits)

    def _exact_denoiser(self) -> Denoiser:
        side = min(*self.classifier.shape, MAX_SIDE)
        images = self.state.get("images", torch.empty(0, 3, side, side))
        classes = self.state.get("classes", torch.empty(0, dtype=torch.long))
        denoiser = ExactDenoiser(images, classes, self.classifier.classes)
        return denoiser.prepare(self.context.execution)

    def _network(self) -> Denoiser:
        denoiser, size = self.context.denoiser(self.options.denoiser), self.classifier.shape
        require_size("denoiser", denoiser, size, self.options)
        if self.needs_classes and not denoiser.label_count:
            reason = f"this needs a class-conditional denoiser, and {denoiser.source} is not"
            ask_for_denoiser(reason, self.context, conditional=True)
        return denoiser

    def verify(self) -> None:
        if self.draws_classifier_classes and len(misplaced := self.class_order()["misplaced"]):
            found = ", ".join(f"label {a} draws class {b}" for a, b in misplaced.tolist()[:5])
            raise DiffNBError(
                f"the denoiser {self.denoiser.source} numbers the classes differently from the "
                f"classifier: {found}. Train it with the classifier's numbering."
            )

    def learn(self, train: ImageSet) -> Tensors:
        """Training images at the denoiser's size, and the class that the classifier gives each."""
        assert isinstance(self.options, BankOptions)
        bank = train.sample(self.options.bank_images)
        classes: list[Tensor] = []
        images = torch.empty(len(bank), 3, *self.denoiser.shape[1:], dtype=torch.uint8)

        def describe(pixels: Tensor, rows: range) -> tuple[range, Tensor, list[Tensor]]:
            pred = [self.logits.of(pixels)[0].argmax(1).cpu()] if self.is_exact else []
            return rows, self.denoiser.as_seen(pixels), pred

        for rows, shrunk, pred in bank.scan(describe, "Reading"):
            images[rows.start : rows.stop] = shrunk
            classes += pred
        return {"images": images} | ({"classes": torch.cat(classes)} if classes else {})

    def require_timestep(self, timestep: int) -> None:
        if timestep > self.denoiser.schedule.last:
            raise DiffNBError(
                f"timestep {timestep} is past the denoiser's last, {self.denoiser.schedule.last}"
            )

    def networks(self) -> dict[str, Network]:
        return {} if self.is_exact else {"denoiser": self.denoiser}

    def declarations(self) -> dict[str, Any]:
        return super().declarations() | {"extra_model": self.denoiser.description}
