"""Copies of an image: views, which a probe learns to notice, and looks, which change little."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np
from torch import Tensor
from torch.nn import functional as F

_CHANNEL_ORDERS = [list(order) for order in permutations(range(3))][1:]


@dataclass(frozen=True)
class View:
    family: str
    share: float  # copies to make, as a share of the budget of images
    alter: Callable[[Tensor, int], Tensor]  # an image, and a number that picks the variant


def _wrap(image: Tensor, variant: int) -> Tensor:
    """Shift by about half the image with wrap-around, which cuts the object into four."""
    steps = (variant % 13, variant // 13 % 13)
    shifts = [side * (10 + step) // 32 for side, step in zip(image.shape[1:], steps, strict=True)]
    return image.roll(shifts, (1, 2))


def _turn(quarters: int, image: Tensor, _: int) -> Tensor:
    turned = image.rot90(quarters, (1, 2))
    return (
        turned if turned.shape == image.shape else F.interpolate(turned[None], image.shape[1:])[0]
    )


def _recolour(image: Tensor, variant: int) -> Tensor:
    shuffled = image[_CHANNEL_ORDERS[variant % len(_CHANNEL_ORDERS)]]
    return shuffled if variant % 2 else 255 - shuffled


ORIGINAL = View("original", 1, lambda image, _: image)
ALTERED = (
    *(View("rotation", 1 / 3, partial(_turn, quarters)) for quarters in (1, 2, 3)),
    View("wrap", 1 / 6, _wrap),
    View("colour", 1 / 6, _recolour),
)


def chosen_views(families: Sequence[str]) -> list[View]:
    return [ORIGINAL, *(view for view in ALTERED if view.family in families)]


def plan_copies(count: int, budget: int, view: View) -> np.ndarray:
    """Which of `count` images get this view. A small set gets every view of every image."""
    if view is ORIGINAL:
        return np.arange(count)
    order = np.random.RandomState(0).permutation(count)
    start = sum(round(earlier.share * budget) for earlier in ALTERED[: ALTERED.index(view)])
    return np.roll(order, -start)[: max(1, round(view.share * budget))]


# Whether to mirror the image, and how far to move it up and left, in 32nds of its size.
LOOKS = ((False, 0, 0), (True, 0, 0), (False, 1, 1), (True, -1, -1), (False, -2, 1), (True, 1, -2))


def look_at(pixels: Tensor, look: tuple[bool, int, int]) -> Tensor:
    height, width = pixels.shape[2:]
    up, left = round(look[1] * height / 32), round(look[2] * width / 32)
    margin = max(abs(up), abs(left))
    padded = F.pad(pixels.flip(3) if look[0] else pixels, [margin] * 4, mode="reflect")
    return padded.narrow(2, margin + up, height).narrow(3, margin + left, width)
