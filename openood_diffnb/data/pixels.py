"""Small operations on batches of images and maps."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ..core.errors import DiffNBError


def to_pixels(unit: Tensor) -> Tensor:
    """Floats in [0, 1] to uint8."""
    return (unit.clamp(0, 1) * 255).round().to(torch.uint8)


def resize(images: Tensor, size: Sequence[int]) -> Tensor:
    """Resize float images, with antialiasing."""
    if tuple(images.shape[-2:]) == tuple(size):
        return images
    return torch.nn.functional.interpolate(images, tuple(size), mode="bilinear", antialias=True)


def pool_grid(maps: Tensor, grid: int) -> Tensor:
    """Adaptive average pooling to a square grid, which MPS and ONNX lack for uneven cells."""
    height, width = maps.shape[2:]
    if not (height % grid or width % grid):
        return torch.nn.functional.avg_pool2d(maps, (height // grid, width // grid))

    def cells(values: Tensor, axis: int, side: int) -> Tensor:
        spans = ((i * side // grid, -(-(i + 1) * side // grid)) for i in range(grid))
        return torch.stack([values.narrow(axis, a, b - a).mean(axis) for a, b in spans], axis)

    return cells(cells(maps, 2, height), 3, width)


def require_picture_name(path: Path) -> None:
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise DiffNBError(f"{path} needs the extension of a picture, such as .png")


def save_grid(pixels: Tensor, path: Path, columns: int) -> None:
    from torchvision.utils import save_image

    path.parent.mkdir(parents=True, exist_ok=True)
    save_image(pixels / 255, path, nrow=columns, pad_value=1)
