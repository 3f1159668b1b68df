"""Two summaries of a convolutional network's inner maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..data.pixels import pool_grid

SUMMARIES = ("texture", "content")
# How many convolutions' inputs, over which part of the depth, and the most values from them.
TEXTURE_TAPS, TEXTURE_DEPTH, TEXTURE_VALUES = 11, 0.7, 1024
CONTENT_TAPS, CONTENT_DEPTH, CONTENT_VALUES = 7, 0.57, 4096


def channel_statistics(maps: Tensor, floor: float = 1e-8) -> Tensor:
    """Each channel's mean and log s.d."""
    mean = maps.mean((2, 3), keepdim=True)
    variance = (maps - mean).square().mean((2, 3))
    return torch.cat([mean.flatten(1), (variance + floor).log() / 2], 1)


def _spread(numbers: Sequence[int], count: int) -> list[int]:
    places = np.linspace(0, len(numbers) - 1, min(count, len(numbers))).round()
    return [numbers[int(place)] for place in places]


@dataclass(frozen=True)
class Taps:
    """`texture` is the channel statistics of early maps. `content` is late maps, pooled on a grid.

    A map is the input of a convolution, and is known by that one's number in the pass.
    """

    texture: list[int]
    content: dict[int, int]  # with the side of each one's grid

    @classmethod
    def among(cls, shapes: Sequence[tuple[int, ...]]) -> Taps:
        """From the shapes of all the convolutions' inputs. The first is the image."""
        maps = [number for number, shape in enumerate(shapes) if number and min(shape[1:]) > 1]
        early = _spread(maps[: max(1, round(TEXTURE_DEPTH * len(maps)))], TEXTURE_TAPS)
        before = accumulate((2 * shapes[number][0] for number in early), initial=0)
        texture = [
            number for number, size in zip(early, before, strict=False) if size < TEXTURE_VALUES
        ]
        late = _spread(maps[int(CONTENT_DEPTH * len(maps)) :], CONTENT_TAPS)
        room = CONTENT_VALUES - sum(shapes[number][0] for number in late)
        finer = accumulate(3 * shapes[number][0] for number in late)
        return cls(
            texture, {n: 2 if more <= room else 1 for n, more in zip(late, finer, strict=True)}
        )

    @property
    def numbers(self) -> set[int]:
        return {*self.texture, *self.content}

    def summarise(self, maps: Mapping[int, Tensor]) -> dict[str, Tensor]:
        if not self.texture:
            return {}
        return {
            "texture": torch.cat(
                [channel_statistics(maps[n].float(), 1e-6) for n in self.texture], 1
            ),
            "content": torch.cat(
                [pool_grid(maps[n], g).flatten(1) for n, g in self.content.items()], 1
            ),
        }
