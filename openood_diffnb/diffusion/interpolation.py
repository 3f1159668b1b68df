"""Paths between two noises."""

import numpy as np
import torch
from torch import Tensor


def slerp(first: Tensor, second: Tensor, share: float) -> Tensor:
    """(sin((1 - s) a) first + sin(s a) second) / sin(a), at their angle a (Shoemake 1985)."""
    turns = (
        torch.cosine_similarity(first.flatten(), second.flatten(), 0).clamp(-1, 1).acos() / np.pi
    )
    # sinc keeps the weights finite when the two coincide.
    weights = [s * torch.sinc(s * turns) / torch.sinc(turns) for s in (1 - share, share)]
    return weights[0] * first + weights[1] * second
