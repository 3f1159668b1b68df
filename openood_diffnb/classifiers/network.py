"""A PyTorch network as a classifier."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from ..core.errors import DiffNBError
from ..core.hashing import digest
from ..data.normalization import Normalization
from .base import Classifier
from .levels import WithLevels


class TorchClassifier(Classifier):
    """Any network that maps normalised images to logits. One logit stands for two classes.

    OpenOOD's forward flags are used if the network has them. Otherwise `WithLevels` finds the
    features.
    """

    def __init__(self, net: nn.Module, normalization: Normalization, size: int) -> None:
        self.net, self.normalization, self.size = net, normalization, size
        self.device = next(net.parameters(), torch.empty(0)).device
        statistics = torch.tensor([normalization.mean, normalization.std], device=self.device)
        self._mean, self._std = statistics[..., None, None]
        self._flags = set(inspect.signature(net.forward).parameters)
        width = self._choose_layout()
        self.levels = None if "return_feature_list" in self._flags else WithLevels(net, width)

    def _choose_layout(self) -> int:
        """Channels-last is faster, but a network that calls `view` on its maps cannot take it.

        Returns how many logits the network gives.
        """
        for self.layout in (torch.channels_last, torch.contiguous_format):
            try:
                with torch.no_grad():
                    blank = torch.zeros(2, 3, self.size, self.size, device=self.device)
                    return self._find(blank, set())["logits"].view(2, -1).shape[1]
            except (RuntimeError, AssertionError, TypeError, AttributeError) as error:
                failure = error
        raise DiffNBError(
            f"the classifier does not map {self.size} × {self.size} RGB images to logits: {failure}"
        ) from failure

    def _find(self, images: Tensor, wanted: set[str]) -> dict[str, Tensor]:
        """The logits, and the outputs that come with those `wanted`."""
        if any(module.training for module in self.net.modules()):
            self.net.eval()
        x = self.normalize(images).contiguous(memory_format=self.layout)
        if not wanted:
            return {"logits": self.net(x)}
        if wanted == {"feature"} and "return_feature" in self._flags:
            return dict(zip(("logits", "feature"), self.net(x, return_feature=True), strict=True))
        if self.levels is None:
            return _named(*self.net(x, return_feature_list=True))
        return _named(*self.levels(x, with_maps=wanted != {"feature"}))

    def run(self, images: Tensor, names: Sequence[str]) -> Sequence[Tensor]:
        found = self._find(images, set(names) - {"logits"})
        if missing := set(names) - found.keys():
            raise DiffNBError(f"the classifier has no `{min(missing)}`, only {', '.join(found)}")
        if found["logits"].shape[1:] in ((), (1,)):
            found["logits"] = nn.functional.pad(found["logits"].reshape(-1, 1), (1, 0))
        return [found[name].flatten(1) for name in names]

    def normalize(self, images: Tensor) -> Tensor:
        return (images - self._mean.to(images.device)) / self._std.to(images.device)

    def fingerprint(self, names: Sequence[str]) -> str:
        # The trial outputs reveal a change of code or normalisation that the weights do not.
        return digest(self._weights_digest, self.size, *(x.half() for x in self.trial(*names)))

    @cached_property
    def _weights_digest(self) -> str:
        return digest(dict(self.net.named_parameters()) | dict(self.net.named_buffers()))


def _named(logits: Tensor, levels: Iterable[Tensor]) -> dict[str, Tensor]:
    found = {f"feature{number}": level for number, level in enumerate(levels, 1)}
    last = {"feature": found[f"feature{len(found)}"]} if found else {}
    return {"logits": logits, **found, **last}
