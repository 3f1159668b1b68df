"""A small network that tells an image's class and view from a vector of activations."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...core.files import Tensors
from ...core.processes import progress
from ...training.optimisation import set_learning_rate

HIDDEN, BATCH_SIZE, MIN_STEPS = 512, 256, 500
# A view counts as ordinary for a class if unaltered images get this much of their own probability
# for it: a rotated 0 is still a 0, and grey images have no channel order.
ORDINARY_ODDS = 0.2


def train_probe(vectors: Tensor, targets: Tensor, outputs: int, epochs: int, seed: int) -> Tensors:
    """One hidden layer on standardised inputs, by AdamW with dropout and label smoothing."""
    mean, std = vectors.mean(0), vectors.std(0).clamp_min(1e-6)
    steps = max(MIN_STEPS, epochs * len(vectors) // BATCH_SIZE)
    with torch.random.fork_rng([]), torch.enable_grad(), progress("Probe", steps, "step") as bar:
        torch.default_generator.manual_seed(seed)
        hidden, output = nn.Linear(vectors.shape[1], HIDDEN), nn.Linear(HIDDEN, outputs)
        net = nn.Sequential(nn.Dropout(0.2), hidden, nn.GELU(), nn.Dropout(0.3), output)
        optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05, fused=True)
        passes = steps * BATCH_SIZE // len(vectors) + 1
        order = torch.cat([torch.randperm(len(vectors)) for _ in range(passes)])
        for step, rows in enumerate(order.split(BATCH_SIZE)[:steps]):
            set_learning_rate(optimizer, 3e-3, step, steps // 5, steps)
            logits = net((vectors[rows] - mean) / std)
            optimizer.zero_grad()
            F.cross_entropy(logits, targets[rows], label_smoothing=0.2).backward()
            optimizer.step()
            bar.update()
    layers = nn.ModuleDict({"hidden": hidden, "output": output})
    return {"mean": mean, "std": std, **layers.state_dict()}


def run_probe(probe: Mapping[str, Tensor], vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden layer, and the logits."""
    standard = (vectors - probe["mean"]) / probe["std"]
    hidden = F.gelu(F.linear(standard, probe["hidden.weight"], probe["hidden.bias"]))
    return hidden, F.linear(hidden, probe["output.weight"], probe["output.bias"])


def ordinary_views(logits: Tensor, labels: Tensor, classes: int) -> Tensor:
    """views × classes: which views the probe mistakes held-out, unaltered images for."""
    belief = logits.softmax(1).unflatten(1, (-1, classes))
    totals = (belief * F.one_hot(labels, classes)[:, None]).sum(0)
    ordinary = totals > ORDINARY_ODDS * totals[0]
    ordinary[0] = True
    return ordinary


def class_evidence(logits: Tensor, ordinary: Tensor) -> Tensor:
    """log p(class y, and an ordinary view), for every y."""
    log_belief = logits.log_softmax(1).unflatten(1, ordinary.shape)
    return log_belief.masked_fill(~ordinary, -torch.inf).logsumexp(1)
