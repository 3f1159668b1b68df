"""Someone else's preprocessing as numbers, which can be stored. It is measured, not assumed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.errors import DiffNBError
from .cropping import Crop, Interpolation, Shape, Size
from .normalization import Normalization
from .pixels import to_pixels

MAX_MEAN_ERROR = 0.6  # in grey levels; rounding to uint8 accounts for a quarter
SLACK = 2  # pixels around the estimated `pre_size` that are tried
RESAMPLINGS: tuple[Any, ...] = (
    *product(get_args(Interpolation), ["pillow"]),
    *product(("nearest", "bilinear", "bicubic"), ("uint8", "float")),
)


@dataclass(frozen=True)
class Preprocessing:
    normalization: Normalization
    crop: Crop

    def __str__(self) -> str:
        crop, (height, width) = self.crop, self.crop.shape
        mean, std = ([round(x, 4) for x in values] for values in vars(self.normalization).values())
        return (
            f"{height} × {width} images, cut from a {crop.interpolation} resize to "
            f"{crop.pre_size}, with mean {mean} and s.d. {std}"
        )


class Pipeline:
    """A function from a PIL image to a model's input, with its normalisation taken off again.

    That is measured on a black and a white image.
    """

    def __init__(self, transform: Callable[[Image.Image], Any], side: int = 64) -> None:
        self._transform = transform
        black, white = (self._input(Image.new("RGB", (side, side), c)) for c in ("black", "white"))
        self.shape: Shape = (black.shape[1], black.shape[2])
        row, column = (side // 2 for side in self.shape)
        low, high = (image[:, row, column].double() for image in (black, white))
        mean, std = (
            tuple(float(f"{x:.5g}") for x in v) for v in (low / (low - high) + 0, 1 / (high - low))
        )
        self.normalization = Normalization(mean, std)
        self._mean, self._std = torch.tensor([mean, std])[..., None, None]

    def _input(self, image: Image.Image) -> Tensor:
        given = self._transform(image)
        if not isinstance(given, Tensor | np.ndarray) or len(given.shape) != 3 or len(given) > 3:
            raise DiffNBError("a transform must turn a PIL image into a C × H × W tensor")
        return torch.as_tensor(given).float().expand(3, -1, -1)

    def to_pixels(self, data: Tensor) -> Tensor:
        return to_pixels(data.cpu() * self._std + self._mean)

    def __call__(self, image: Image.Image) -> Tensor:
        return self.to_pixels(self._input(image))

    @property
    def keeps_size(self) -> bool:
        return self(Image.new("RGB", (97, 83))).shape[1:] == (83, 97)

    def as_crop(self) -> Crop:
        """The resize and crop that give the same pixels on textured pictures of several shapes."""
        side, random = max(*self.shape, 64), np.random.RandomState(0)
        is_grey = bool((self(Image.new("RGB", (side, side), "red")).float().std(0) < 2).all())
        pictures = []
        for stretch in ((1.3, 1.7), (1.45, 1.1), (1.2, 1.41), (1.37, 1.2)):
            coarse = random.randint(40, 216, (side // 2, side // 2, 1 if is_grey else 3), np.uint8)
            picture = Image.fromarray(coarse.squeeze()).convert("RGB")
            pictures.append(picture.resize((int(side * stretch[0]), int(side * stretch[1]))))
        wanted = [self(picture).float() for picture in pictures]

        def error(crop: Crop, count: int = len(pictures)) -> float:
            pairs = zip(pictures[:count], wanted, strict=False)
            return max((crop(picture) - pixels).abs().mean().item() for picture, pixels in pairs)

        size: Size = self.shape[0] if self.shape[0] == self.shape[1] else self.shape
        if all(pixels.shape[1:] == self.shape for pixels in wanted):
            placed = (
                Crop(size, pre_size, round_down=down)
                for pre_size, down in product(self._pre_sizes(side), (False, True))
            )
            near = sorted(placed, key=error)[:2]
            crops = (
                replace(x, interpolation=kind, resampler=by)
                for x in near
                for kind, by in RESAMPLINGS
            )
            if error(best := min(crops, key=error)) <= MAX_MEAN_ERROR:
                return best
        raise DiffNBError(
            "this preprocessing is more than a resize, a centre crop and a normalisation, so it "
            "cannot be stored. Move its other steps into the network's `forward`."
        )

    def _pre_sizes(self, side: int) -> Iterator[Size]:
        """Candidates, from how steep two ramps come out."""
        ramp = np.tile(np.linspace(0, 255, 3 * side).round().astype(np.uint8), (2 * side, 1))
        estimates = []
        for axis, picture in ((0, ramp.T), (1, ramp)):  # each ramp runs along the long side
            line = self(Image.fromarray(picture).convert("RGB"))[0].float().mean(1 - axis)
            slope = np.polyfit(np.arange(len(line)), line, 1)[0] if len(line) > 1 else 255
            estimates.append(255 / max(slope, 255 / (8 * side)))
        heights, widths, shorts = (
            [x for x in range(round(guess) - SLACK, round(guess) + SLACK + 1) if x > 0]
            for guess in (*estimates, estimates[1] * 2 / 3)
        )
        if shorts[-1] >= min(self.shape):
            yield from shorts
        yield from ((x, x) for x in heights if x in widths)
        yield self.shape
        yield (round(estimates[0]), round(estimates[1]))
