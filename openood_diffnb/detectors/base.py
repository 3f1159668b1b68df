"""The interface that every detector shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from ..classifiers.base import Classifier, Outputs
from ..core.code import Versioned
from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..core.files import Tensors
from ..core.options import Options
from ..data.images import ImageSet
from ..denoisers.base import Denoiser
from ..denoisers.loading import read_denoiser
from ..networks import Network

CHUNK_PASSES = 4


@dataclass(frozen=True)
class Context:
    """What a detector is built for. Those built for one context share their networks."""

    data_name: str | None = None  # of the in-distribution set, which some defaults follow
    train_arguments: str = "--images DIR"  # for the commands in error messages
    execution: Execution = field(default_factory=Execution)
    loaded: dict[tuple[object, ...], Any] = field(default_factory=dict)

    def network[NetworkT: Network](self, read: Callable[[str], NetworkT], source: str) -> NetworkT:
        if (key := (read, source, self.execution)) not in self.loaded:
            self.loaded[key] = read(source).prepare(self.execution)
        return self.loaded[key]

    def denoiser(self, source: str) -> Denoiser:
        return self.network(read_denoiser, source)


class Detector[OptionsT: Options](Versioned, ABC):
    """Maps uint8 images to the classifier's `pred` and a `conf`, higher for in-distribution.

    It is its options, its fitted `state` and a formula. Nothing changes it once it is built.
    """

    options_type: type[Any] = Options

    def __init__(
        self,
        classifier: Classifier,
        options: OptionsT,
        context: Context,
        state: Tensors | None = None,
    ) -> None:
        self.classifier, self.options, self.context = classifier, options, context
        self.state = {name: value.to(classifier.device) for name, value in (state or {}).items()}
        self.prepare()
        self.classifier.trial(*self.classifier_outputs)

    @classmethod
    def variant(
        cls, options: Any, context: Context, classifier: Classifier
    ) -> tuple[type[Detector[Any]], Any]:
        """The class that computes the method with these options, and what their `auto`s mean."""
        return cls, options

    def prepare(self) -> None:
        """Build the stages, and check all that can be checked quickly."""

    def verify(self) -> None:
        """Make the slow checks. It is called before fitting."""

    @property
    def classifier_outputs(self) -> tuple[str, ...]:
        return ("logits",)

    @property
    def needs_training_images(self) -> bool:
        return type(self).learn is not Detector.learn

    @property
    def needs_labels(self) -> bool:
        return False

    def learn(self, train: ImageSet) -> Tensors:
        """The fitted state. It must hold all that fitting produces."""
        return {}

    @abstractmethod
    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`pred` and `conf` for at most about `chunk_size` images on the classifier's device."""

    def score_outputs(self, logits: Tensor, feature: Tensor | None) -> tuple[Tensor, Tensor]:
        """The same from the classifier's outputs, for a method that needs nothing else."""
        raise DiffNBError(
            "this detector needs the image itself. One that can score logits and features is "
            "diffknn with opinion=feature, knn, msp or energy"
        )

    def terms(self, pixels: Tensor) -> Tensors:
        """If the score is a sum: how far each term is from that of a typical training image."""
        return {}

    @property
    def chunk_size(self) -> int:
        """Images per unit of work: enough to be efficient, few enough to lose little to a kill."""
        return min(CHUNK_PASSES * self.classifier.max_batch, self.classifier.max_chunk)

    def default_sweep_suits(self, train: ImageSet) -> bool:
        return True

    def reference_images(self, train: ImageSet) -> ImageSet | None:
        """The training images whose nearness explains a score, if any do."""
        return None

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        """For each image, the rows of `reference_images` that are closest to it."""
        raise NotImplementedError

    def networks(self) -> dict[str, Network]:
        """The trained denoisers and students in use, by the option that names each."""
        return {}

    def declarations(self) -> dict[str, Any]:
        """What a table of results has to disclose about this detector."""
        networks = self.networks().values()
        return {
            "outlier_data": any(network.card.outlier_data for network in networks),
            "extra_model": " and ".join(network.description for network in networks) or None,
        }

    @property
    def holds_images(self) -> bool:
        """Whether training images could be viewed from the state."""
        return False

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.classifier, self.classifier_outputs)

    def with_state(self, state: Tensors) -> Self:
        return type(self)(self.classifier, self.options, self.context, state)

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`pred` and `conf`, on the CPU, for a batch of any size."""
        if self.needs_training_images and not self.state:
            raise DiffNBError("the detector must be fitted before it scores")
        with torch.no_grad():
            chunks = (chunk.to(self.classifier.device) for chunk in pixels.split(self.chunk_size))
            pred, conf = zip(*map(self.score, chunks), strict=True)
        if any(values.ndim != 1 for values in (*pred, *conf)) or sum(map(len, conf)) != len(pixels):
            raise DiffNBError(f"{type(self).__name__}.score must give one pred and conf per image")
        return torch.cat(pred).cpu(), torch.cat(conf).float().cpu()
