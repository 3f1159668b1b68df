"""Scoring a set of images: each image once, stored as soon as it is known."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache import RowStore
from ..detectors.base import Detector
from ..errors import DiffNBError
from ..images import ImageSet
from ..runtime import shared_map
from ..storage import atomic


@dataclass(frozen=True)
class Scores:
    """The content of a `scores/<set>.npz` file."""

    pred: np.ndarray
    conf: np.ndarray
    label: np.ndarray
    image_name: np.ndarray

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            np.savez(scratch, **vars(self))

    @classmethod
    def load(cls, path: Path) -> "Scores":
        try:
            with np.load(path) as file:
                return cls(file["pred"], file["conf"], file["label"], file["image_name"])
        except (OSError, ValueError, KeyError) as error:
            raise DiffNBError(f"cannot read the scores in {path}: {error}") from error


def require_finite(conf: Tensor, names: Sequence[str]) -> None:
    if not conf.isfinite().all():
        row = int(conf.isfinite().int().argmin())
        raise DiffNBError(f"the score of {names[row]} is {conf[row].item()}; the run cannot go on")


class Scorer:
    """Runs a fitted detector through the score store, and times the images it had to compute."""

    def __init__(self, detector: Detector[Any], batch_size: int | None = None) -> None:
        self.detector = detector
        self.chunk_size = min(batch_size or detector.chunk_size, detector.chunk_size)
        self.store = RowStore("scores", detector.fingerprint)
        self.computed, self.seconds = 0, 0.0

    def score_pixels(self, pixels: Tensor, names: Sequence[str]) -> tuple[Tensor, Tensor]:
        def compute(rows: list[int]) -> Tensor:
            pred, conf = self.detector(pixels[rows])
            require_finite(conf, [names[row] for row in rows])
            return torch.stack([pred.float(), conf], 1)

        pred, conf = self.store.fetch(pixels, compute).unbind(1)
        return pred.long(), conf

    def score(self, images: ImageSet, description: str = "Scoring", show: bool = True) -> Scores:
        def work(rows: range) -> tuple[Tensor, Tensor, int]:
            before = self.store.computed
            pred, conf = self.score_pixels(images.read(rows), images.names[rows.start : rows.stop])
            return pred, conf, self.store.computed - before

        pred, conf = np.empty(len(images), np.int64), np.empty(len(images), np.float32)
        done, last = 0, time.perf_counter()
        for chunk_pred, chunk_conf, fresh in shared_map(
            work, len(images), self.chunk_size, description, show
        ):
            rows = slice(done, done + len(chunk_pred))
            pred[rows], conf[rows], done = chunk_pred.numpy(), chunk_conf.numpy(), rows.stop
            now = time.perf_counter()
            self.computed += fresh
            self.seconds += (now - last) * bool(fresh)
            last = now
        return Scores(pred, conf, np.array(images.labels, np.int64), np.array(images.names))
