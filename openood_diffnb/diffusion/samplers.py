"""The denoising process (DiffNB, Algorithm 1 and A.3), as stateless functions.

A sampler carries `x` along a list of timesteps. Falling timesteps denoise; rising ones invert an
image into its noise.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from ..core.errors import DiffNBError
from .adaptive import dormand_prince
from .schedule import Schedule, Time

NoisePredictor = Callable[[Tensor, Time], Tensor]
MAX_LOG_STEP = 1.5  # in log sigma; the error estimate of a longer step is not to be trusted
SamplerName = Literal["ddim", "ddpm", "pndm", "pf", "pf+"]


def transfer(schedule: Schedule, x: Tensor, eps: Tensor, t: float, to: float) -> Tensor:
    """Move from `t` to `to` with the noise held fixed (Eq. 6, or Eq. 3 with eta = 0)."""
    signal, spread = schedule.scales(t, x)
    return schedule.add_noise((x - spread * eps) / signal, eps, to)


def clipped(predict: NoisePredictor, schedule: Schedule) -> NoisePredictor:
    """The noise that remains once the predicted image is clipped to [-1, 1]."""

    def predict_clipped(x: Tensor, t: Time) -> Tensor:
        signal, spread = schedule.scales(t, x)
        return (x - (x - spread * predict(x, t)).clamp(-signal, signal)) / spread

    return predict_clipped


def ddim(predict: NoisePredictor, x: Tensor, times: Sequence[float], schedule: Schedule) -> Tensor:
    """First order, one pass a step (Song et al. 2021)."""
    for t, to in pairwise(times):
        x = transfer(schedule, x, predict(x, t), t, to)
    return x


def ddpm(
    predict: NoisePredictor,
    x: Tensor,
    times: Sequence[float],
    schedule: Schedule,
    noise: Callable[[], Tensor],
) -> Tensor:
    """Ancestral sampling: Eq. 3 with eta = 1.

    Of the noise at `to`, a share sigma_to / sigma_t is the predicted one and the rest is fresh.
    """
    if times[0] < times[-1]:
        raise DiffNBError("the ddpm sampler is random and cannot invert; use a deterministic one")
    for t, to in pairwise(times):
        eps = predict(x, t)
        signal, spread = schedule.scales(t, x)
        kept = float(schedule.sigma(to) / schedule.sigma(t))
        mixed = kept * eps + (1 - kept**2) ** 0.5 * noise()
        x = schedule.add_noise((x - spread * eps) / signal, mixed, to)
    return x


def pndm(predict: NoisePredictor, x: Tensor, times: Sequence[float], schedule: Schedule) -> Tensor:
    """Three Runge-Kutta steps, then four-step Adams-Bashforth (Eq. 7; Liu et al. 2022).

    The weights assume evenly spaced timesteps. A start-up step that ends at 0 uses the midpoint
    rule: a network sees no noise at 0, so Runge-Kutta would leave a sixth of it in the image.
    """
    history: list[Tensor] = []
    for t, to in pairwise(times):
        history = [predict(x, t), *history[:3]]
        if len(history) == 4:
            eps = (55 * history[0] - 59 * history[1] + 37 * history[2] - 9 * history[3]) / 24
        elif to == 0:
            eps = predict(transfer(schedule, x, history[0], t, t / 2), t / 2)
        else:
            slopes = history[:1]
            for stage in ((t + to) / 2, (t + to) / 2, to):
                slopes.append(predict(transfer(schedule, x, slopes[-1], t, stage), stage))
            eps = (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) / 6
        x = transfer(schedule, x, eps, t, to)
    return x


def pf_fixed(
    predict: NoisePredictor, x: Tensor, times: Sequence[float], schedule: Schedule
) -> Tensor:
    """PF+: classical Runge-Kutta on the probability-flow ODE (Eq. 5), four passes a step.

    For y = x / sqrt(abar), that ODE is dy / dsigma = eps (Song et al. 2021, Eq. 14).
    """

    def slope(y: Tensor, sigma: float) -> Tensor:
        return predict(y / (1 + sigma**2) ** 0.5, float(schedule.timestep(sigma)))

    y = x / schedule.scales(times[0], x)[0]
    for start, end in pairwise(float(schedule.sigma(t)) for t in times):
        step, middle = end - start, (start + end) / 2
        k1 = slope(y, start)
        k2 = slope(y + step / 2 * k1, middle)
        k3 = slope(y + step / 2 * k2, middle)
        y = y + step / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + step * k3, end))
    return y * schedule.scales(times[-1], x)[0]


def pf_adaptive(
    predict: NoisePredictor,
    x: Tensor,
    times: Sequence[float],
    schedule: Schedule,
    tolerance: float = 1e-3,
) -> Tensor:
    """PF: the ODE of `pf_fixed` by Dormand-Prince, each image choosing its own step sizes.

    Only the first and last of `times` matter.
    """

    def slope(log_sigma: Tensor, y: Tensor) -> Tensor:
        sigma = log_sigma.exp()
        t = torch.from_numpy(schedule.timestep(sigma.cpu().numpy()))
        noisy = (y / (1 + sigma[:, None] ** 2).sqrt()).view(x.shape)
        return sigma[:, None] * predict(noisy, t).flatten(1)

    start, end = (math.log(schedule.sigma(times[i])) for i in (0, -1))
    y = (x / schedule.scales(times[0], x)[0]).flatten(1)
    y = dormand_prince(slope, y, start, end, tolerance, MAX_LOG_STEP)
    return y.view(x.shape) * schedule.scales(times[-1], x)[0]


DETERMINISTIC: dict[str, Callable[..., Tensor]] = {
    "ddim": ddim,
    "pndm": pndm,
    "pf": pf_adaptive,
    "pf+": pf_fixed,
}


def run_sampler(
    sampler: SamplerName,
    predict: NoisePredictor,
    x: Tensor,
    times: Sequence[float],
    schedule: Schedule,
    noise: Callable[[], Tensor] | None = None,
) -> Tensor:
    """Run a sampler by name. Only `ddpm` draws from `noise`."""
    if times[0] == times[-1]:
        return x
    if sampler in DETERMINISTIC:
        return DETERMINISTIC[sampler](predict, x, times, schedule)
    if sampler != "ddpm" or noise is None:
        raise DiffNBError(f"this needs one of the samplers {', '.join(DETERMINISTIC)}")
    return ddpm(predict, x, times, schedule, noise)
