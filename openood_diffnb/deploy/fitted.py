"""A fitted detector, and its verdicts on new images."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.processes import shared_map
from ..data.images import ImageSet
from ..detectors.scoring import Scorer
from . import conformal, folder
from .inputs import Images, as_image_set, as_outputs
from .overlap import refuse_seen


@dataclass(frozen=True, slots=True)
class Verdict:
    """`p_value` and `is_ood` need calibration. An image that did not read has only an `error`."""

    path: str
    pred: int | None = None
    conf: float | None = None
    p_value: float | None = None
    is_ood: bool | None = None
    error: str | None = None


class FittedDetector(folder.Contents):
    """Made by `fit` or `load`. Threads can share one, and worker processes can be sent one."""

    def score(
        self,
        images: Images | None = None,
        false_alarm_rate: float = 0.05,
        *,
        logits: ArrayLike | Tensor | None = None,
        features: ArrayLike | Tensor | None = None,
        cache: Cache | None = None,
    ) -> list[Verdict]:
        """One verdict per image, in order. A folder stands for the images below it.

        A caller who has run the classifier can give its `logits`, and the input of its last layer
        as `features`. Then no network runs, and `images`, if given, only name the verdicts.
        """
        if self.calibration is not None:
            conformal.check_rate(self.calibration, false_alarm_rate)
        if logits is not None or features is not None:
            names = None if images is None else as_image_set(images).names
            return self._score_outputs(logits, features, names, false_alarm_rate)
        if images is None:
            raise DiffNBError("give images to score, or the classifier's logits and features")
        found, scorer = as_image_set(images, self.crop), Scorer(self.detector, cache)

        def read(rows: range) -> dict[int, Tensor | str]:
            outcomes: dict[int, Tensor | str] = {}
            for row in rows:
                try:
                    outcomes[row] = found.read([row])
                except DiffNBError as error:
                    if isinstance(images, np.ndarray | Tensor):  # then they are all like it
                        raise
                    outcomes[row] = str(error)
            return outcomes

        def judge(outcomes: dict[int, Tensor | str], rows: range) -> list[Verdict]:
            verdicts = {
                r: Verdict(found.names[r], error=x)
                for r, x in outcomes.items()
                if isinstance(x, str)
            }
            if readable := {row: x for row, x in outcomes.items() if isinstance(x, Tensor)}:
                pred, conf, _ = scorer.score_pixels(torch.cat(list(readable.values())))
                for row, label, value in zip(readable, pred.tolist(), conf.tolist(), strict=True):
                    verdicts[row] = self._verdict(found.names[row], label, value, false_alarm_rate)
            return [verdicts[row] for row in rows]

        chunks = shared_map(read, judge, len(found), scorer.chunk_size, "Scoring")
        return [verdict for chunk in chunks for verdict in chunk]

    @torch.no_grad()
    def _score_outputs(
        self, logits: Any, features: Any, names: Sequence[str] | None, rate: float
    ) -> list[Verdict]:
        pred, conf = self.detector.score_outputs(*as_outputs(self.detector, logits, features))
        if names is not None and len(names) != len(pred):
            raise DiffNBError(f"there are {len(names)} images, but logits for {len(pred)}")
        rows = zip(
            names or (f"image {n}" for n in range(len(pred))),
            pred.tolist(),
            conf.tolist(),
            strict=True,
        )
        return [self._verdict(*row, rate) for row in rows]

    def calibrate(self, images: Images) -> FittedDetector:
        """A copy whose verdicts rest on these in-distribution images. Nothing is fitted again."""
        return self.calibrated_on(as_image_set(images, self.crop), None)

    def calibrated_on(self, held: ImageSet, cache: Cache | None) -> FittedDetector:
        if not len(held):
            raise DiffNBError("there are no calibration images")
        conf = Scorer(self.detector, cache).score(held := held.remembering(), "Calibrating").conf
        refuse_seen(self.seen, held)
        return replace(self, calibration=conf)

    def _verdict(self, name: str, pred: int, conf: float, rate: float) -> Verdict:
        if not math.isfinite(conf):
            return Verdict(name, error=f"the score of {name} is {conf}")
        if self.calibration is None:
            return Verdict(name, pred, conf)
        p_value = conformal.p_value(self.calibration, conf)
        return Verdict(name, pred, conf, p_value, p_value <= rate)

    def require_calibration(self) -> np.ndarray:
        if self.calibration is None:
            raise DiffNBError("this needs a detector that was fitted with calibration images")
        return self.calibration

    def shift_p_value(self, verdicts: Iterable[Verdict]) -> float:
        """The p-value of "these images, as a group, are in-distribution"."""
        conf = [verdict.conf for verdict in verdicts if verdict.conf is not None]
        if not conf:
            raise DiffNBError("no image of the group could be scored")
        return conformal.shift_p_value(self.require_calibration(), np.array(conf, np.float32))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder that holds everything, the classifier and the denoiser included."""
        with folder.destination(Path(path)) as out:
            folder.write(self, out)

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker cannot import a network or a detector that came from a user's file.
        return _unpickle, (cloudpickle.dumps(vars(self)),)


def _unpickle(contents: bytes) -> FittedDetector:
    return FittedDetector(**cloudpickle.loads(contents))


def load(path: str | os.PathLike[str], batch_size: int | None = None) -> FittedDetector:
    """Open a folder that `FittedDetector.save` or `diffnb fit` wrote."""
    return FittedDetector(**vars(folder.read(Path(path), batch_size)))
