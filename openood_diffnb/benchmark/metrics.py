"""OpenOOD's metrics, in percent, and bootstrap intervals for them."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.metrics import auc, precision_recall_curve, roc_curve

COLUMNS = ("FPR@95", "AUROC", "AUPR_IN", "AUPR_OUT", "ACC")
RESAMPLES = 1000


def roc(id_conf: np.ndarray, ood_conf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of ID images rejected, against the share of OOD images caught."""
    is_ood = np.repeat([0, 1], [len(id_conf), len(ood_conf)])
    return roc_curve(is_ood, -np.concatenate([id_conf, ood_conf]))[:2]


def auroc(id_conf: np.ndarray, ood_conf: np.ndarray) -> float:
    return 100 * auc(*roc(id_conf, ood_conf))


def chance_error(inside: int, outside: int) -> float:
    """The standard error of the AUROC of random scores for that many images (Mann and Whitney)."""
    return 100 * ((inside + outside + 1) / (12 * inside * outside)) ** 0.5


def ood_metrics(id_conf: np.ndarray, ood_conf: np.ndarray) -> list[float]:
    """FPR@95, AUROC, AUPR_IN and AUPR_OUT.

    As in OpenOOD, OOD is the positive class of FPR@95, and AUPR is a trapezoid area.
    """
    rejected, caught = roc(id_conf, ood_conf)
    is_id = np.repeat([1, 0], [len(id_conf), len(ood_conf)])
    conf = np.concatenate([id_conf, ood_conf])
    curves = precision_recall_curve(is_id, conf), precision_recall_curve(1 - is_id, -conf)
    areas = [auc(recall, precision) for precision, recall, _ in curves]
    return [100 * x for x in (rejected[np.argmax(caught >= 0.95)], auc(rejected, caught), *areas)]


def bootstrap_auroc(
    id_conf: np.ndarray, ood_confs: Mapping[str, np.ndarray], groups: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray]:
    """The AUROC of every set and group under `RESAMPLES` resamplings of the images.

    The resamplings depend on the set sizes alone, so two detectors' results are paired.
    """
    random = np.random.RandomState(0)
    order = np.argsort(id_conf)
    places = {
        name: [np.searchsorted(id_conf[order], conf, side) for side in ("left", "right")]
        for name, conf in ood_confs.items()
    }
    draws = {name: np.empty(RESAMPLES) for name in ood_confs}
    for draw in range(RESAMPLES):
        copies = np.bincount(random.randint(len(order), size=len(order)), minlength=len(order))
        below = np.concatenate([[0], copies[order].cumsum()]) / len(order)
        for name, (left, right) in places.items():
            rows = random.randint(len(left), size=len(left))
            draws[name][draw] = 100 - 50 * (below[left[rows]] + below[right[rows]]).mean()
    return draws | {g: np.mean([draws[name] for name in names], 0) for g, names in groups.items()}


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of bootstrap draws."""
    low, high = np.percentile(draws, [2.5, 97.5])
    return float(low), float(high)
