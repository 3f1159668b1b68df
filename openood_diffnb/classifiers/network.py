"""A PyTorch network as a classifier."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product

import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..core.hashing import digest
from ..data.cropping import Size
from ..data.normalization import Normalization
from .base import LUMA, Classifier, MissingOutput, two_classes
from .levels import Watched, as_vectors, first_tensor
from .maps import SUMMARIES, Taps


class TorchClassifier(Classifier):
    """Any network that maps normalised images to logits. One logit stands for two classes.

    OpenOOD's forward flags are used if the network has them. Otherwise `Watched` finds the
    features, and the logits behind any softmax or sigmoid.
    """

    def __init__(
        self,
        net: nn.Module,
        normalization: Normalization,
        size: Size,
        batch_size: int | None = None,
        feature_layer: str | None = None,
    ) -> None:
        weight = next(net.parameters(), torch.empty(0))
        super().__init__(size, weight.device, batch_size)
        self.net, self.normalization, self._dtype = net, normalization, weight.dtype
        statistics = torch.tensor([normalization.mean, normalization.std, LUMA], device=self.device)
        self._mean, self._std, self._luma = statistics[..., None, None]
        self.flags = set() if feature_layer else set(inspect.signature(net.forward).parameters)
        with torch.no_grad():
            random = torch.Generator().manual_seed(0)
            images = torch.rand(2, 3, *self.shape, generator=random).to(self.device)
            self.watched = Watched(net, self._choose_input(images), feature_layer)
            seen = self.watched(self.normalize(images).contiguous(memory_format=self.layout))
        self._taps = Taps.among(seen.convolutions)
        self._squashed = seen.head_output is not None and _is_squashed(
            seen.head_output, seen.output
        )
        if self.channels == 1:
            normalization.require_grey()

    def _choose_input(self, images: Tensor) -> int:
        """Channels-last is faster, but a network that calls `view` on its maps cannot take it.

        Returns how many logits the network gives.
        """
        self.net.eval()
        failures = []
        layouts = (torch.channels_last, torch.contiguous_format)
        for self.channels, self.layout in product((3, 1), layouts):
            try:
                x = self.normalize(images).contiguous(memory_format=self.layout)
                return first_tensor(self.net(x)).reshape(len(x), -1).shape[1]
            except (RuntimeError, AssertionError, TypeError, AttributeError, ValueError) as error:
                failures.append(error)
        height, width = self.shape
        raise DiffNBError(
            f"the classifier does not map {height} × {width} images to logits: {failures[1]}"
        ) from failures[1]

    def normalize(self, images: Tensor) -> Tensor:
        mean, std, luma = (x.to(images.device) for x in (self._mean, self._std, self._luma))
        if self.channels == 1:
            images, mean, std = (images * luma).sum(1, keepdim=True), mean[:1], std[:1]
        return ((images - mean) / std).to(self._dtype)

    def find(self, x: Tensor, wanted: set[str]) -> dict[str, Tensor]:
        """For normalised images: the logits, and the outputs that come with those `wanted`."""
        if any(module.training for module in self.net.modules()):
            self.net.eval()
        found = self._pass(x.contiguous(memory_format=self.layout), wanted)
        if found["logits"].shape[1:] in ((), (1,)):
            found["logits"] = two_classes(found["logits"])
        return found

    def _pass(self, x: Tensor, wanted: set[str]) -> dict[str, Tensor]:
        summaries = not wanted.isdisjoint(SUMMARIES)
        if not (self._squashed or summaries):
            if not wanted:
                return {"logits": first_tensor(self.net(x))}
            if wanted == {"feature"} and "return_feature" in self.flags:
                logits, feature = self.net(x, return_feature=True)
                return {"logits": logits, "feature": feature}
            if "return_feature_list" in self.flags:
                return _named(*self.net(x, return_feature_list=True))
        with_levels = bool(wanted - {"feature", *SUMMARIES})
        seen = self.watched(x, with_levels, self._taps.numbers if summaries else ())
        levels = [] if seen.feature is None else [*seen.levels.values(), as_vectors(seen.feature)]
        found = _named(seen.head_output if self._squashed else seen.output, levels)
        return found | (self._taps.summarise(seen.tapped) if summaries else {})

    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        found = self.find(self.normalize(images), set(names) - {"logits"})
        if missing := set(names) - found.keys():
            raise MissingOutput.of(min(missing), list(found))
        return [found[name].flatten(1) for name in names]

    def fingerprint(self, names: Sequence[str]) -> str:
        # The trial outputs reveal a change of code or normalisation that the weights do not.
        return digest(self._weights_digest, self.shape, *(x.half() for x in self.trial(*names)))

    @cached_property
    def _weights_digest(self) -> str:
        return digest(dict(self.net.named_parameters()) | dict(self.net.named_buffers()))


def _is_squashed(raw: Tensor, output: Tensor) -> bool:
    """Whether the network's output is probabilities, or their logs, made from its head's."""
    if raw.numel() != output.numel():
        return False
    raw, output = (x.reshape(len(x), -1).float() for x in (raw, output))
    squashed = (raw.softmax(1), raw.log_softmax(1), raw.sigmoid())
    return not raw.equal(output) and any(torch.allclose(x, output, atol=1e-5) for x in squashed)


def _named(logits: Tensor, levels: Iterable[Tensor]) -> dict[str, Tensor]:
    found = {f"feature{number}": level for number, level in enumerate(levels, 1)}
    last = {"feature": found[f"feature{len(found)}"]} if found else {}
    return {"logits": logits, **found, **last}
