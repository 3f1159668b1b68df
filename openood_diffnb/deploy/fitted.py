"""A fitted detector, and its verdicts on new images."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch

from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.processes import shared_map
from ..detectors.scoring import Scorer
from . import conformal, folder
from .inputs import Images, as_image_set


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
        self, images: Images, false_alarm_rate: float = 0.05, *, cache: Cache | None = None
    ) -> list[Verdict]:
        """One verdict per image, in order. A folder stands for the images below it."""
        if self.calibration is not None:
            conformal.check_rate(self.calibration, false_alarm_rate)
        found, scorer = as_image_set(images, self.crop), Scorer(self.detector, cache)

        def judge(rows: range) -> list[Verdict]:
            verdicts, readable = {}, {}
            for row in rows:
                try:
                    readable[row] = found.read([row])
                except DiffNBError as error:
                    if isinstance(found.sources[row], np.ndarray | torch.Tensor):
                        raise DiffNBError(f"{found.names[row]}: {error}") from error
                    verdicts[row] = Verdict(found.names[row], error=str(error))
            if readable:
                pred, conf, _ = scorer.score_pixels(torch.cat(list(readable.values())))
                for row, label, value in zip(readable, pred.tolist(), conf.tolist(), strict=True):
                    verdicts[row] = self._verdict(found.names[row], label, value, false_alarm_rate)
            return [verdicts[row] for row in rows]

        chunks = shared_map(judge, len(found), scorer.chunk_size, "Scoring")
        return [verdict for chunk in chunks for verdict in chunk]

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


def load(path: str | os.PathLike[str]) -> FittedDetector:
    """Open a folder that `FittedDetector.save` or `diffnb fit` wrote."""
    return FittedDetector(**vars(folder.read(Path(path))))
