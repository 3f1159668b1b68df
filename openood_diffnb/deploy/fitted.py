"""A fitted detector, and its verdicts on new images."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..benchmark.scoring import Scorer
from ..decoding import Crop
from ..detectors.base import Detector
from ..errors import DiffNBError
from ..runtime import shared_map
from ..storage import Tensors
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


@dataclass(repr=False, eq=False)
class FittedDetector:
    """Made by `fit` or `load`."""

    method: str
    detector: Detector[Any]
    crop: Crop
    calibration: np.ndarray | None  # the `conf` of each calibration image
    class_names: list[str]  # empty unless they are known to match the classifier's outputs
    gallery: Tensors  # the training images' `pixels` (shrunk), `pred` and `belief`, or nothing

    def score(self, images: Images, false_alarm_rate: float = 0.05) -> list[Verdict]:
        """One verdict per image, in order. A folder stands for the images below it."""
        if self.calibration is not None:
            conformal.check_rate(self.calibration, false_alarm_rate)
        found, scorer = as_image_set(images, self.crop), Scorer(self.detector)

        def judge(rows: range) -> list[Verdict]:
            verdicts, readable = {}, {}
            for row in rows:
                try:
                    readable[row] = found.read([row])
                except DiffNBError as error:
                    if not isinstance(found.sources[row], str | os.PathLike):
                        raise DiffNBError(f"{found.names[row]}: {error}") from error
                    verdicts[row] = Verdict(found.names[row], error=str(error))
            if readable:
                names = [found.names[row] for row in readable]
                pred, conf = scorer.score_pixels(torch.cat(list(readable.values())), names)
                judged = self._judge(names, pred, conf, false_alarm_rate)
                verdicts.update(zip(readable, judged, strict=True))
            return [verdicts[row] for row in rows]

        chunks = shared_map(judge, len(found), scorer.chunk_size, "Scoring")
        return [verdict for chunk in chunks for verdict in chunk]

    def _judge(
        self, names: list[str], pred: Tensor, conf: Tensor, rate: float
    ) -> Iterable[Verdict]:
        if self.calibration is None:
            return map(Verdict, names, pred.tolist(), conf.tolist())
        p = conformal.p_values(self.calibration, conf.numpy())
        return map(Verdict, names, pred.tolist(), conf.tolist(), p.tolist(), (p <= rate).tolist())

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
        folder.write(Path(path), **vars(self))


def load(path: str | os.PathLike[str]) -> FittedDetector:
    """Open a folder that `FittedDetector.save` or `diffnb fit` wrote."""
    return FittedDetector(**folder.read(Path(path)))
