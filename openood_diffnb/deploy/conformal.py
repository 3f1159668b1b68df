"""Tests against the scores of in-distribution calibration images."""

import math

import numpy as np

from ..core.errors import DiffNBError


def p_value(calibration: np.ndarray, conf: float) -> float:
    """p = (1 + #{calibration <= conf}) / (n + 1) (Vovk et al. 2005).

    For an image that is exchangeable with the n calibration images, P(p <= a) <= a.
    """
    return (1 + int(np.count_nonzero(calibration <= conf))) / (len(calibration) + 1)


def check_rate(calibration: np.ndarray, false_alarm_rate: float) -> None:
    """Refuse a rate at which no image could ever be flagged."""
    if not 0 < false_alarm_rate < 1:
        raise DiffNBError(f"the false-alarm rate must lie between 0 and 1, not {false_alarm_rate}")
    if 1 / (len(calibration) + 1) > false_alarm_rate:
        raise DiffNBError(
            f"a false-alarm rate of {false_alarm_rate} needs at least "
            f"{math.ceil(1 / false_alarm_rate) - 1} calibration images, and the detector has "
            f"{len(calibration)}"
        )


def shift_p_value(calibration: np.ndarray, conf: np.ndarray) -> float:
    """A one-sided Mann-Whitney test that a group scores lower than the calibration images."""
    from scipy.stats import mannwhitneyu

    return float(mannwhitneyu(conf, calibration, alternative="less").pvalue)
