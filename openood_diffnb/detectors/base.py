"""The interface that every detector shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor

from ..cache import RowStore, cached_tensors
from ..config import Options
from ..errors import DiffNBError
from ..hashing import digest
from ..images import ImageSet
from ..storage import Tensors
from .classifier import Classifier

OptionsT = TypeVar("OptionsT", bound=Options)


@dataclass(frozen=True)
class InDistribution:
    """Which data is in-distribution, for defaults and for the commands in error messages."""

    name: str | None = None
    train_arguments: str = "--images DIR"


class Detector(ABC, Generic[OptionsT]):
    """Maps uint8 images to the classifier's `pred` and a `conf`, higher for in-distribution.

    Construction checks everything that can be checked quickly. What fitting produces lives in
    `state`, and nowhere else, so that it can be cached and saved.
    """

    options_type: type[OptionsT]
    scoring_options: ClassVar[frozenset[str]] = frozenset()  # those that fitting ignores

    def __init__(self, classifier: Classifier, options: OptionsT, data: InDistribution) -> None:
        self.classifier, self.options, self.data = classifier, options, data
        self.state: Tensors = {}
        self.keep_work = False  # store intermediate results too, for a search to reuse
        self.shares_work = True  # whether other classifier seeds may score the same images
        self._state_key = ""
        self.prepare()

    def prepare(self) -> None:
        """Load and check what the current options need."""
        self.classifier.trial(*self.classifier_outputs)

    @property
    def classifier_outputs(self) -> tuple[str, ...]:
        return ("logits",)

    @property
    def needs_training_images(self) -> bool:
        return False

    @property
    def chunk_size(self) -> int:
        """Images per unit of work: enough to be efficient, few enough to lose little to a kill."""
        return self.classifier.max_batch

    def learn(self, train: ImageSet) -> Tensors:
        """The fitted state. It is called only if `needs_training_images`."""
        raise NotImplementedError

    @abstractmethod
    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`pred` and `conf` for at most about `chunk_size` images."""

    def reference_images(self, train: ImageSet) -> ImageSet | None:
        """The training images whose nearness explains a score, if any do."""
        return None

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        """For each image, the rows of `reference_images` that are closest to it."""
        raise NotImplementedError

    def models(self) -> dict[str, str]:
        """The hash of each model in use."""
        return {"classifier": self.classifier.fingerprint}

    def declarations(self) -> dict[str, Any]:
        """What a table of results has to disclose about this detector."""
        return {"outlier_data": False, "extra_model": None}

    def fit(self, train: ImageSet | None) -> None:
        if not self.needs_training_images:
            return
        if train is None:
            raise DiffNBError("this postprocessor needs in-distribution training images")
        key = self.key(train.fingerprint, without=self.scoring_options)
        if key != self._state_key:
            self.restore(cached_tensors("fitted", key, lambda: self.learn(train)))
            self._state_key = key

    def restore(self, state: Tensors) -> None:
        self.state = {name: value.to(self.classifier.device) for name, value in state.items()}
        self._state_digest = digest(state)

    def reconfigure(self, options: OptionsT) -> None:
        self.options = options
        self.prepare()

    def retune(self, train: ImageSet | None, **changes: Any) -> None:
        """Change some options, fitting again only if they affect fitting."""
        self.reconfigure(self.options.replace(**changes))
        self.fit(train)

    def key(self, *more: Any, without: frozenset[str] = frozenset()) -> str:
        """A hash of the method, its models and its options. A denoiser counts by its weights."""
        options = self.options.model_dump(exclude={"denoiser", "compile", *without})
        return digest(type(self).__name__, self.models(), options, *more)

    @property
    def fingerprint(self) -> str:
        """A hash of everything but the image that a score depends on."""
        return self.key(self._state_digest if self.state else None)

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """`pred` and `conf`, on the CPU, for a batch of any size."""
        if self.needs_training_images and not self.state:
            raise DiffNBError("the detector must be fitted before it scores")
        with torch.no_grad():
            pred, conf = zip(*map(self.score, pixels.split(self.chunk_size)), strict=True)
        return torch.cat(pred).cpu(), torch.cat(conf).float().cpu()

    def reusable(
        self,
        kind: str,
        key: str,
        pixels: Tensor,
        compute: Callable[[list[int]], Tensor],
        variants: Sequence[int] | None = None,
    ) -> Tensor:
        """`compute` for all positions, through the cache if `keep_work` is on."""
        if not self.keep_work:
            return compute(list(range(len(pixels))))
        return RowStore(kind, key).fetch(pixels, compute, variants).to(self.classifier.device)
