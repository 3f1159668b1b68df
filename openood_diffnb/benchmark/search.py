"""OpenOOD's validation search (`APS_mode`)."""

from collections.abc import Sequence
from typing import Any

from ..detectors.base import Detector
from ..detectors.registry import Setup
from ..images import ImageSet
from ..runtime import is_main, log
from .metrics import auroc
from .scoring import Scorer


def check_search(detector: Detector[Any], setup: Setup) -> bool:
    """Try each point's options without scoring. Returns whether any needs training images."""
    original, needs_training = detector.options, detector.needs_training_images
    if setup.searches:
        for point in setup.points():
            detector.reconfigure(original.replace(**point))
            needs_training |= detector.needs_training_images
        detector.reconfigure(original)
    return needs_training


def fit_and_search(
    detector: Detector[Any],
    setup: Setup,
    train: ImageSet | None,
    validation: Sequence[ImageSet],
    batch_size: int | None = None,
) -> list[dict[str, Any]]:
    """Leave `detector` fitted, at the point with the best AUROC on the ID and OOD `validation`.

    Returns what was tried.
    """
    if not setup.searches:
        detector.fit(train)
        return []
    tried: list[dict[str, Any]] = []
    detector.keep_work = True
    for point in setup.points():
        detector.retune(train, **point)
        scorer = Scorer(detector, batch_size)
        value = auroc(*(scorer.score(images, "Search").conf for images in validation))
        tried.append({"point": point, "auroc": value})
        if is_main():
            log.info("%s %s: validation AUROC %.2f", setup.name, point, value)
    detector.keep_work = False
    detector.retune(train, **best_point(tried))
    return tried


def best_point(tried: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The first of equals wins, as in OpenOOD's Evaluator."""
    return max(tried, key=lambda row: row["auroc"])["point"]
