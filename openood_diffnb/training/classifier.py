"""Training a ResNet-18 by OpenOOD's recipe, for the demo and the experiments."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..classifiers.resnet import ResNet18
from ..core.execution import fastest_precision, pick_device
from ..core.files import atomic, prefixed, read_tensors, under, write_tensors
from ..core.processes import progress
from ..data.images import ImageSet
from ..data.normalization import Normalization
from .optimisation import optimizer_tensors, restore_optimizer, set_learning_rate
from .turning import shifted

BATCH_SIZE = 128


def shift_and_flip(images: Tensor, shift: int, flip: bool) -> Tensor:
    """Move each image by up to `shift` pixels over black, and mirror half of them if `flip`."""
    count = len(images)
    moved = shifted(images, torch.randint(2 * shift + 1, (2, count)), shift, "constant")
    mirrored = (torch.rand(count, 1, 1, 1) < 0.5 * flip).to(images.device)
    return torch.where(mirrored, moved.flip(3), moved)


def train_classifier(
    train: ImageSet,
    normalization: Normalization,
    checkpoint: Path,
    epochs: int = 100,
    width: int = 64,
    shift: int = 4,
    flip: bool = True,
    seed: int = 0,
) -> None:
    """Nesterov SGD from 0.1 along a cosine. An interrupted run resumes at its last epoch."""
    torch.manual_seed(seed)
    device = pick_device()
    bfloat16 = fastest_precision(device) == "bf16"
    pixels, labels = train.read().to(device), torch.tensor(train.require_labels(), device=device)
    mean, std = torch.tensor([normalization.mean, normalization.std], device=device)[
        ..., None, None
    ]
    net = ResNet18(int(labels.max()) + 1, width).to(device)
    nn.Module.to(net, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(net.parameters(), 0.1, 0.9, weight_decay=5e-4, nesterov=True)
    state_file, done = checkpoint.with_suffix(".resume"), 0
    if state_file.exists():
        tensors, done = read_tensors(state_file)
        net.load_state_dict(under("net", tensors))
        restore_optimizer(optimizer, under("optimizer", tensors))
    batches = max(1, len(pixels) // BATCH_SIZE)
    with progress("Classifier", epochs, "epoch", initial=done) as bar:
        for epoch in range(done, epochs):
            torch.manual_seed(seed * epochs + epoch)
            for number, rows in enumerate(torch.randperm(len(pixels)).tensor_split(batches)):
                set_learning_rate(
                    optimizer, 0.1, epoch * batches + number, batches, epochs * batches
                )
                images = (shift_and_flip(pixels[rows] / 255, shift, flip) - mean) / std
                with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
                    loss = F.cross_entropy(net(images), labels[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            state = prefixed("net", net.state_dict()) | prefixed(
                "optimizer", optimizer_tensors(optimizer)
            )
            with atomic(state_file) as scratch:
                write_tensors(scratch, state, epoch + 1)
            bar.update()
    with atomic(checkpoint) as scratch:
        torch.save(net.cpu().state_dict(), scratch)
    state_file.unlink()
