"""The noise schedule, at whole and fractional timesteps."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

Spacing = Literal["uniform", "quadratic", "logsnr"]
Time = float | Tensor


class Schedule:
    """x_t = sqrt(abar_t) x + sqrt(1 - abar_t) eps (Ho et al. 2020, Eq. 4).

    With sigma = sqrt((1 - abar) / abar), that is x_t = sqrt(abar_t) (x + sigma_t eps).
    Between whole timesteps, log sigma is linear.
    """

    def __init__(self, alphas_cumprod: Tensor) -> None:
        abar = alphas_cumprod.double().clamp_min(1e-12).numpy()
        self._log_sigmas = 0.5 * np.log((1 - abar) / abar)
        self._timesteps = np.arange(len(abar))
        self.last = len(abar) - 1

    @classmethod
    def linear(cls) -> Schedule:
        """T = 1000, with beta linear from 1e-4 to 0.02."""
        return cls((1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)).cumprod(0))

    def sigma(self, t: float | np.ndarray) -> np.ndarray:
        return np.exp(np.interp(t, self._timesteps, self._log_sigmas))

    def timestep(self, sigma: float | np.ndarray) -> np.ndarray:
        """The inverse of `sigma`."""
        return np.asarray(np.interp(np.log(sigma), self._log_sigmas, self._timesteps))

    def scales(self, t: Time, like: Tensor) -> tuple[Tensor, Tensor]:
        """sqrt(abar_t) and sqrt(1 - abar_t), shaped to multiply the batch `like`."""
        sigma = self.sigma(t.cpu().numpy() if isinstance(t, Tensor) else t)
        signal = 1 / np.sqrt(1 + sigma**2)
        both = torch.as_tensor(np.stack([signal, sigma * signal]), dtype=like.dtype)
        both = both.to(like.device).view(2, -1, *[1] * (like.ndim - 1))
        return both[0], both[1]

    def add_noise(self, x: Tensor, noise: Tensor, t: Time) -> Tensor:
        signal, spread = self.scales(t, x)
        return signal * x + spread * noise

    def grid(
        self, start: float, end: float, steps: int, spacing: Spacing = "uniform"
    ) -> list[float]:
        """The `steps + 1` timesteps from `start` to `end`. The way back visits the same ones."""
        low, high = sorted((start, end))
        if spacing == "logsnr":
            points = self.timestep(np.geomspace(self.sigma(low), self.sigma(high), steps + 1))
        else:
            power = 2 if spacing == "quadratic" else 1
            points = np.linspace(low ** (1 / power), high ** (1 / power), steps + 1) ** power
        rising = [float(low), *points[1:-1].tolist(), float(high)]
        return rising if start <= end else rising[::-1]
