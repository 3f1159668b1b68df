"""A sharp denoiser without classes, steered by a small one with them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.execution import Execution
from ..core.hashing import digest
from .base import Denoiser

if TYPE_CHECKING:
    from .unet import UNetDenoiser


class GuidedPair(Denoiser):
    """eps(x_t, y) = eps_base(x_t) + eps_guide(x_t, y) - eps_guide(x_t, none).

    The guide's difference is the score of p(y | x_t) (Ho and Salimans 2022), so by Bayes' rule the
    sum is conditional. The base runs once, whatever the labels.
    """

    def __init__(self, base: Denoiser, guide: Denoiser, source: str) -> None:
        if base.label_count or not guide.label_count:
            raise DiffNBError(f"{source} must be an unconditional denoiser + a conditional one")
        first, second = (d.schedule.sigma(np.arange(d.schedule.last + 1)) for d in (base, guide))
        if base.shape != guide.shape or len(first) != len(second) or not np.allclose(first, second):
            raise DiffNBError(f"the two halves of {source} differ in image size or noise schedule")
        guide.require_classes(guide.card.classes or guide.label_count - 1, with_no_class=True)
        card = guide.card.replace(
            seen=sorted({*base.card.seen, *guide.card.seen}),
            outlier_data=base.card.outlier_data or guide.card.outlier_data,
        )
        super().__init__(base.schedule, base.shape, guide.label_count, card, source)
        self.base, self.guide = base, guide

    @property
    def max_batch(self) -> int:
        return self.base.max_batch

    @property
    def fingerprint(self) -> str:
        return digest(self.base.fingerprint, self.guide.fingerprint)

    @property
    def description(self) -> str:
        return f"{self.base.description} guided by {self.guide.description}"

    def prepare(self, execution: Execution) -> Self:
        self.base.prepare(execution)
        self.guide.prepare(execution)
        return self

    def backbone(self) -> UNetDenoiser:
        return self.base.backbone()

    def save(self, folder: Path) -> dict[str, Any]:
        self.base.write(folder / "base")
        self.guide.write(folder / "guide")
        return {"pair": True}

    def predict(self, x: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        none = self.no_class(x)[:, None]
        asked = labels if torch.equal(labels[:, -1:], none) else torch.cat([labels, none], 1)
        guided = self.guide.predict(x, times, asked)
        return self.base(x, times)[:, None] + (guided - guided[:, -1:])[:, : labels.shape[1]]
