"""Muon (Jordan et al. 2024), a student's optimiser."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5
ADAM_RMS = 0.2  # of AdamW's updates, so that one learning rate serves both (Liu et al. 2025)


def orthogonalised(matrix: Tensor) -> Tensor:
    """U V' of the matrix's U S V', roughly, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x, (a, b, c) = matrix / matrix.norm().clamp_min(1e-12), QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """Moves convolution kernels along their orthogonalised momentum, and the rest by AdamW.

    PyTorch's own takes only matrices, and always works in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(
        self, weights: Iterable[Tensor], lr: float, weight_decay: float, bfloat16: bool = False
    ) -> None:
        super().__init__(weights, lr, weight_decay=weight_decay)
        self.dtype = torch.bfloat16 if bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in (weight for weight in group["params"] if weight.ndim == 4):
            gradient, kernel.grad = kernel.grad, None  # so that AdamW passes over it
            state = self.state[kernel]
            if not state:  # AdamW wants a `step` in every state that it loads
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(kernel))
            ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            update = orthogonalised(ahead.flatten(1).to(self.dtype))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            size = group["lr"] * ADAM_RMS * max(update.shape) ** 0.5
            kernel.sub_(update.reshape(kernel.shape), alpha=size)
        super().step(closure)
