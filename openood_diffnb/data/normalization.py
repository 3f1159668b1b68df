"""The channel means and standard deviations that a classifier expects."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.errors import DiffNBError


@dataclass(frozen=True)
class Normalization:
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def require_grey(self) -> None:
        if len({*self.mean}) > 1 or len({*self.std}) > 1:
            raise DiffNBError(
                "the classifier takes one channel, so its normalisation is one mean and one "
                "standard deviation, such as --normalization 0.5,0.25"
            )


_IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
KNOWN = {
    "cifar10": Normalization((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    "cifar100": Normalization((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    "imagenet": _IMAGENET,
    "imagenet200": _IMAGENET,
    "half": Normalization((0.5,) * 3, (0.5,) * 3),
    "none": Normalization((0.0,) * 3, (1.0,) * 3),
}
NormalizationLike = Normalization | str | Sequence[float] | Sequence[Sequence[float]]


def parse_normalization(given: NormalizationLike) -> Normalization:
    """A known name, or three means and three standard deviations (or one of each)."""
    if isinstance(given, Normalization):
        return given
    if isinstance(given, str) and given.lower() in KNOWN:
        return KNOWN[given.lower()]
    try:
        parts = re.findall(r"[^\s,;/:()\[\]]+", given) if isinstance(given, str) else given
        numbers = np.asarray(parts, float).ravel().tolist()
    except ValueError, TypeError:
        numbers = []
    if len(numbers) == 2:
        numbers = [numbers[0]] * 3 + [numbers[1]] * 3
    if len(numbers) != 6 or not all(map(math.isfinite, numbers)) or min(numbers[3:]) <= 0:
        raise DiffNBError(
            f"the normalization {given!r} is neither one of {', '.join(KNOWN)} nor three means "
            "and three positive standard deviations, such as 0.5,0.5,0.5,0.25,0.25,0.25"
        )
    if max(numbers[:3]) > 1:
        raise DiffNBError(f"the means in {given!r} must be on the scale of 0 to 1; divide by 255")
    return Normalization(tuple(numbers[:3]), tuple(numbers[3:]))
