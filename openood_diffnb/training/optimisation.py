"""What our training loops share: the learning-rate curve and the optimiser's saved state."""

import math

import torch

from ..core.files import Tensors

SAVE_SECONDS = 20  # the most work that a kill can lose, plus one step


def set_learning_rate(
    optimizer: torch.optim.Optimizer, peak: float, step: int, warmup: int, cosine_steps: int | None
) -> None:
    """Linear warm-up, then a constant rate or a half cosine to zero at `cosine_steps`."""
    decay = (1 + math.cos(math.pi * step / cosine_steps)) / 2 if cosine_steps else 1
    for group in optimizer.param_groups:
        group["lr"] = peak * min(1, (step + 1) / max(warmup, 1)) * decay


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> Tensors:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index in state for name, value in state[index].items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, Tensors] = {}
    for key, value in tensors.items():
        index, name = key.split(".")
        # A fused optimiser needs each moment in its parameter's memory layout.
        like = parameters[int(index)] if value.ndim else value
        state.setdefault(int(index), {})[name] = torch.empty_like(like).detach().copy_(value)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
