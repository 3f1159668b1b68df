"""An ODE solver in which each row of a batch chooses its own step sizes."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Slope = Callable[[Tensor, Tensor], Tensor]
ORDER, MAX_STEPS = 5, 1000
ERROR_WEIGHT = 2 / 3  # of the embedded estimate, as Shampine 1986 modified it
SAFETY, MIN_FACTOR, MAX_FACTOR = 0.9, 0.2, 10


def _rms(values: Tensor) -> Tensor:
    return values.square().mean(1).sqrt()


def _mix(weights: Sequence[float], slopes: list[Tensor]) -> Tensor:
    return torch.stack([w * k for w, k in zip(weights, slopes, strict=False)]).sum(0)


def _first_step(slope: Slope, t: Tensor, y: Tensor, k: Tensor, span: float, tol: float) -> Tensor:
    """Hairer, Nørsett and Wanner 1993, section II.4."""
    scale = tol * (1 + y.abs())
    size, speed = _rms(y / scale), _rms(k / scale)
    trial = torch.where(size.minimum(speed) < 1e-5, 1e-6, 0.01 * size / speed).clamp_max(abs(span))
    signed = math.copysign(1, span) * trial
    bend = _rms((slope(t + signed, y + signed[:, None] * k) - k) / scale) / trial
    return torch.minimum(100 * trial, (0.01 / speed.maximum(bend)) ** (1 / ORDER))


def dormand_prince(
    slope: Slope, y: Tensor, start: float, end: float, tolerance: float, max_step: float
) -> Tensor:
    """y(end) for dy / dt = slope(t, y), by the 5(4) pair of Dormand and Prince 1980.

    A row that does not arrive within `MAX_STEPS` is NaN.
    """
    from scipy.integrate import RK45 as tableau

    direction, t = math.copysign(1, end - start), y.new_full((len(y),), start)
    k = slope(t, y)
    step = _first_step(slope, t, y, k, end - start, tolerance)
    running = torch.ones_like(t, dtype=torch.bool)
    for _ in range(MAX_STEPS):
        last = step >= (end - t).abs()
        h, slopes = torch.where(last, end - t, direction * step), [k]
        for node, weights in zip([*tableau.C[1:], 1], [*tableau.A[1:], tableau.B], strict=True):
            proposal = y + h[:, None] * _mix(weights.tolist(), slopes)
            slopes.append(slope(t + float(node) * h, proposal))
        bound = tolerance * (1 + torch.maximum(y.abs(), proposal.abs()))
        error = ERROR_WEIGHT * _rms(h[:, None] * _mix(tableau.E.tolist(), slopes) / bound)
        taken = running & ~(error >= 1)  # NaN is taken, and ends its row
        y, k = (torch.where(taken[:, None], *pair) for pair in ((proposal, y), (slopes[-1], k)))
        t, running = torch.where(taken, t + h, t), running & ~(taken & (last | error.isnan()))
        if not running.any():
            break
        factor = (SAFETY * error ** (-1 / ORDER)).clamp(MIN_FACTOR, MAX_FACTOR)
        step = (h.abs() * factor).nan_to_num(0).clamp_max(max_step)
    return y.masked_fill(running[:, None], torch.nan)
