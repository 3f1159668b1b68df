"""Content hashes, which name everything in the cache and seed each image's noise."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor


def digest(*parts: Any) -> str:
    """SHA-256 of tensors, bytes, mappings of them, and anything that JSON can hold."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            hasher.update(f"{part.dtype}{tuple(part.shape)}".encode())
            hasher.update(
                part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
            )
        elif isinstance(part, bytes):
            hasher.update(part)
        elif isinstance(part, Mapping):
            hasher.update(digest(*(x for key in sorted(part) for x in (key, part[key]))).encode())
        else:
            hasher.update(json.dumps(part).encode() + b"\0")
    return hasher.hexdigest()


def image_digests(pixels: Tensor) -> list[bytes]:
    """One 16-byte identity per uint8 image, from its shape and pixels alone."""
    shape = str(tuple(pixels.shape[1:])).encode()
    return [hashlib.sha256(shape + image.tobytes()).digest()[:16] for image in pixels.cpu().numpy()]
