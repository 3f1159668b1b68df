"""What a table has to disclose about a detector on one benchmark."""

from collections.abc import Mapping
from typing import Any

from ..data.images import ImageSet
from ..detectors.base import Detector
from .boards import boards, canonical


def declare(detector: Detector[Any], ood_sets: Mapping[str, ImageSet]) -> dict[str, Any]:
    """The detector's declarations, marked if its denoiser was trained on an OOD set.

    A data set is recognised by a set's name, or by the top folder of its images.
    """
    declared = detector.declarations()
    seen = {name for network in detector.networks().values() for name in network.card.seen}
    folders = {name.partition("/")[0] for images in ood_sets.values() for name in images.names}
    seen -= {detector.context.data_name}
    seen |= {other for name in seen & boards().keys() for other in boards()[name].overlaps}
    known = set(map(canonical, seen))
    if leaked := {name for name in (*ood_sets, *folders) if canonical(name) in known}:
        extra = f"{declared['extra_model']}, which has seen the OOD set {', '.join(sorted(leaked))}"
        return declared | {"outlier_data": True, "extra_model": extra}
    return declared
