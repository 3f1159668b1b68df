"""How unusual a vector is under a Gaussian model of the training vectors."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ...core.files import Tensors, prefixed

HOLD_OUT_EVERY = 10


def held_out(count: int) -> Tensor:
    return torch.arange(count) % HOLD_OUT_EVERY == HOLD_OUT_EVERY - 1


def fit_gaussian(vectors: Tensor, others: Tensor) -> Tensors:
    """The covariance is shrunk (Chen et al. 2010). The `others` set the distance's scale."""
    from sklearn.covariance import oas

    mean, std = vectors.mean(0), vectors.std(0).clamp_min(1e-6)
    covariance = torch.from_numpy(oas(((vectors - mean) / std).double().numpy())[0])
    root = torch.linalg.cholesky(covariance + 1e-3 * torch.eye(len(mean)))
    gaussian = {"mean": mean, "whitening": (root.inverse() / std).T.float().contiguous()}
    usual = _log_distance(gaussian, others)
    return {**gaussian, "centre": usual.mean(), "spread": usual.std().clamp_min(1e-3)}


def _log_distance(gaussian: Mapping[str, Tensor], vectors: Tensor) -> Tensor:
    return ((vectors - gaussian["mean"]) @ gaussian["whitening"]).square().sum(1).log1p()


def unusualness(gaussian: Mapping[str, Tensor], vectors: Tensor) -> Tensor:
    """The log Mahalanobis distance, in standard deviations of held-out training images."""
    return (_log_distance(gaussian, vectors) - gaussian["centre"]) / gaussian["spread"]


def fit_gaussians(vectors: Mapping[str, Tensor]) -> Tensors:
    """One for each name, under that prefix."""
    held = held_out(len(next(iter(vectors.values()))))
    fitted = (prefixed(name, fit_gaussian(x[~held], x[held])) for name, x in vectors.items())
    return {key: value for gaussian in fitted for key, value in gaussian.items()}
