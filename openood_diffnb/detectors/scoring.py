"""Running a detector over sets of images, with whatever reuse the caller's cache allows."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.hashing import digest, image_digests
from ..core.processes import on_main
from ..data.images import ImageSet, require_finite
from .base import Detector
from .stages import reusing


def fit[DetectorT: Detector[Any]](
    detector: DetectorT, train: ImageSet | None, cache: Cache | None = None
) -> DetectorT:
    """A fitted copy. Every process must call it, and all get the first one's state."""
    working = reusing(detector, cache)
    with torch.no_grad():
        working.verify()
        if not detector.needs_training_images:
            return detector
        if train is None:
            raise DiffNBError("this postprocessor needs in-distribution training images")
        if detector.needs_labels:
            train.require_labels()
        state = working.learn(train)
    return detector.with_state(on_main(lambda: {name: x.cpu() for name, x in state.items()}))


def model_hashes(detector: Detector[Any]) -> dict[str, str]:
    networks = {name: network.fingerprint for name, network in detector.networks().items()}
    return {"classifier": detector.outputs.fingerprint, **networks}


def fingerprint(detector: Detector[Any]) -> str:
    """A hash of everything but the image that a score depends on. A model counts by its weights."""
    options = detector.options.model_dump(mode="json") | model_hashes(detector)
    return digest(detector.code_digest, options, detector.state)


@dataclass(frozen=True)
class Scores:
    """One set's results, in the order of its list."""

    pred: np.ndarray
    conf: np.ndarray
    label: np.ndarray
    image_name: np.ndarray


class Scorer:
    """Runs a fitted detector, and times the images that it had to compute.

    A cache keeps the scores, and the stages that another classifier could reuse. With
    `every_stage` it keeps the rest too, for a search, whose points score the same images.
    """

    def __init__(
        self, detector: Detector[Any], cache: Cache | None = None, every_stage: bool = False
    ) -> None:
        self.detector = reusing(detector, cache, lambda s: every_stage or not s.uses_classifier)
        self.cache, self.key = cache, fingerprint(detector) if cache else ""
        self.chunk_size = detector.chunk_size
        self.computed, self.seconds = 0, 0.0

    def score_pixels(self, pixels: Tensor) -> tuple[Tensor, Tensor, int]:
        """`pred`, `conf`, and for how many images they were not stored."""
        if self.cache is None:
            return *self.detector(pixels), len(pixels)
        fresh: list[int] = []

        def compute(rows: list[int]) -> Tensor:
            fresh.extend(rows)
            return torch.stack([x.float() for x in self.detector(pixels[rows])], 1)

        pred, conf = self.cache.rows("Scores", self.key, image_digests(pixels), compute).unbind(1)
        return pred.long(), conf, len(fresh)

    def score(self, images: ImageSet, description: str = "Scoring", show: bool = True) -> Scores:
        def work(pixels: Tensor, rows: range) -> tuple[Tensor, Tensor, int]:
            pred, conf, fresh = self.score_pixels(pixels)
            require_finite(conf, images.names[rows.start : rows.stop], "the score")
            return pred, conf, fresh

        pred, conf = np.empty(len(images), np.int64), np.empty(len(images), np.float32)
        done, last = 0, time.perf_counter()
        for chunk_pred, chunk_conf, fresh in images.scan(work, description, self.chunk_size, show):
            rows = slice(done, done + len(chunk_pred))
            pred[rows], conf[rows], done = chunk_pred.numpy(), chunk_conf.numpy(), rows.stop
            now = time.perf_counter()
            self.computed += fresh
            self.seconds += (now - last) * bool(fresh)
            last = now
        return Scores(pred, conf, np.array(images.labels or [], np.int64), np.array(images.names))
