"""OpenOOD's validation search (`APS_mode`)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..classifiers.base import Classifier
from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.processes import tell
from ..data.images import ImageSet
from ..detectors.base import Context, Detector
from ..detectors.registry import Setup
from ..detectors.scoring import Scorer, fit
from .metrics import auroc, chance_error

# A search has failed if its best AUROC is this many standard errors below one of any use.
USEFUL_AUROC, STANDARD_ERRORS = 55, 2.5


class Search:
    """One postprocessor with one classifier. Constructing it makes all the quick checks.

    `train` and `validation` (the ID and the OOD list, or none) are called only if needed.
    """

    def __init__(
        self,
        setup: Setup,
        classifier: Classifier,
        context: Context,
        train: Callable[[], ImageSet],
        validation: Callable[[], Sequence[ImageSet]],
        cache: Cache | None,
    ) -> None:
        self.classifier, self.context, self.cache = classifier, context, cache
        points = setup.points() if setup.searches else [{}]
        built = [setup.at(point).build(classifier, context) for point in points]
        self.train = train().remembering() if any(x.needs_training_images for x in built) else None
        wanted = setup.searches and (
            setup.own_sweep or self.train is None or built[0].default_sweep_suits(self.train)
        )
        self.validation = [images.remembering() for images in validation()] if wanted else []
        if wanted and not self.validation:
            tell("%s: no search, because the OOD validation list is one of ID images", setup.name)
        self.setup = setup if self.validation else setup.at({})

    def fitted(self, point: Mapping[str, Any]) -> Detector[Any]:
        detector = self.setup.at(point).build(self.classifier, self.context)
        return fit(detector, self.train, self.cache)

    def run(self) -> tuple[Detector[Any], list[dict[str, Any]]]:
        """The detector fitted at the point with the best validation AUROC, and what was tried."""
        if not self.setup.searches:
            return self.fitted({}), []
        tried: list[dict[str, Any]] = []
        for point in self.setup.points():
            scorer = Scorer(self.fitted(point), self.cache, every_stage=True)
            value = auroc(*(scorer.score(images, "Search").conf for images in self.validation))
            tried.append({"point": point, "auroc": value})
            tell("%s %s: validation AUROC %.2f", self.setup.name, point, value)
        return self.fitted(best_point(self.setup.name, tried, self.validation)), tried


def best_point(
    name: str, tried: Sequence[dict[str, Any]], validation: Sequence[ImageSet]
) -> dict[str, Any]:
    """The first of equals wins, as in OpenOOD's Evaluator."""
    best = max(tried, key=lambda row: row["auroc"])
    if best["auroc"] + STANDARD_ERRORS * chance_error(*map(len, validation)) < USEFUL_AUROC:
        raise DiffNBError(
            f"the search of {name} failed: its best validation AUROC is {best['auroc']:.1f}, at "
            f"{best['point']}, and chance gives 50. Check that the sweep suits the data (a number "
            "of neighbours must be well below the size of a class), the classifier's "
            "normalisation, and that the ID and OOD validation lists are not swapped."
        )
    return best["point"]
