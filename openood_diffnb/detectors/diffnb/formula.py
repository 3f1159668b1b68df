"""From an image and its neighbours to a score."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..features import logit_lead
from .options import DiffNBOptions


def outputs_for(options: DiffNBOptions) -> tuple[str, ...]:
    return ("logits",) if options.space in ("image", "logits") else ("logits", options.space)


def place(values: Tensor, options: DiffNBOptions) -> Tensor:
    """f: each value to the `power`, keeping its sign, and then the vector to unit length."""
    if options.power != 1:
        values = values.abs().pow(float(options.power)).copysign(values)
    return F.normalize(values, dim=-1) if options.normalize else values


def distances(own: Tensor, neighbors: Tensor, options: DiffNBOptions) -> Tensor:
    """N × D and N × R × D places give N × R distances: L1, or squared L2."""
    moved = neighbors - own[:, None]
    return (moved.abs() if options.distance == "l1" else moved.square()).sum(2)


def confidence(apart: Tensor, counts: Tensor, logits: Tensor, options: DiffNBOptions) -> Tensor:
    """conf = -(mean of each image's `counts` smallest distances) / (max l - mean l)^lead_power.

    With all the distances and no lead, that is Algorithm 4 of the DiffNB paper.
    """
    counted = torch.arange(apart.shape[1], device=apart.device) < counts[:, None]
    mean = apart.sort(1).values.where(counted, 0).sum(1) / counts
    return -mean / logit_lead(logits).clamp_min(1e-3) ** float(options.lead_power)
