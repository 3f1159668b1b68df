"""Fitting and calibrating a detector on a user's own images."""

import copy
import os
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from ..classifiers.exporting import export_classifier
from ..classifiers.loading import ModelLike, PathLike, load_model
from ..classifiers.models import Model
from ..core.cache import Cache
from ..core.execution import Execution
from ..core.processes import tell
from ..data.cropping import Size
from ..data.normalization import NormalizationLike
from ..detectors import scoring
from ..detectors.base import Context
from ..detectors.registry import Setup
from . import checks
from .fitted import FittedDetector
from .inputs import Images, as_image_set, training_set
from .overlap import identities, refuse_copies
from .preparation import Stated
from .references import References

DEFAULT_POSTPROCESSOR = "diffknn"


def fit(
    images: Images,
    classifier: ModelLike,
    postprocessor: str | Setup = DEFAULT_POSTPROCESSOR,
    *,
    labels: Sequence[int] | None = None,
    calibration: Images | None = None,
    normalization: NormalizationLike | None = None,
    image_size: Size | None = None,
    pre_size: Size | None = None,
    interpolation: str | None = None,
    transform: Callable[[Image.Image], Any] | None = None,
    weights: PathLike | None = None,
    feature_layer: str | None = None,
    thumbnails: bool = False,
    batch_size: int | None = None,
    **options: Any,
) -> FittedDetector:
    """Fit `postprocessor`, with `options`, on in-distribution `images`.

    A method that needs classes takes them from one subfolder per class, or from `labels`.
    `calibration` holds in-distribution images that neither the classifier nor the denoiser has
    seen; without them the detector gives scores but no verdicts. `transform` is the classifier's
    own pipeline from a PIL image to a tensor, in place of the four arguments before it. With
    `thumbnails` the detector keeps small copies of the training images, for explanations.
    """
    setup = postprocessor if isinstance(postprocessor, Setup) else Setup.named(postprocessor)
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    setup = without_benchmark(setup.assigned(options))
    stated = Stated(normalization, image_size, pre_size, interpolation, transform)
    model = load_model(classifier, weights)
    return fit_model(
        images, model, setup, stated, labels, calibration, feature_layer, thumbnails, batch_size
    )


def without_benchmark(setup: Setup) -> Setup:
    """No OOD list allows a search, and the classifier, not a data set, sets the image size."""
    setup = (setup.assigned({"resize": True}) if setup.is_default("resize") else setup).at({})
    if setup.detector_type is not None:
        setup.options()
    return setup


def fit_model(
    images: Images,
    model: Model,
    setup: Setup,
    stated: Stated,
    labels: Sequence[int] | None = None,
    calibration: Images | None = None,
    feature_layer: str | None = None,
    thumbnails: bool = False,
    batch_size: int | None = None,
    to_save: bool = False,
) -> FittedDetector:
    """If it is `to_save`, the classifier is exported first: a failure then costs no work, and on a
    CPU the fit runs on that graph, which is faster."""
    train, class_names = training_set(images, labels)
    preprocessing = stated.preprocessing(model, train)
    tell("The classifier gets %s", preprocessing)
    train, cache = train.cropped(preprocessing.crop).remembering(), Cache.default()
    held = None if calibration is None else as_image_set(calibration, preprocessing.crop)
    if held is not None:
        refuse_copies(train, held)
    # A copy, so that whatever the caller later does to the network leaves the calibration true.
    classifier = copy.deepcopy(model.classifier(preprocessing, batch_size, feature_layer))
    folder = os.fspath(images) if isinstance(images, str | os.PathLike) else "DIR"
    context = Context(None, shlex.join(["--images", folder]), Execution(batch_size=batch_size))
    detector = setup.build(classifier, context)
    checks.refuse_unfinished(detector)
    if to_save:
        exported = export_classifier(classifier, detector.classifier_outputs)
        detector = setup.build(exported, context) if classifier.device.type == "cpu" else detector
    shown = detector.reference_images(train)
    sample = checks.sample_of(train if shown is None else shown)
    names_match = checks.labels_are_outputs(detector, sample)
    detector = scoring.fit(detector, train, cache)
    checks.refuse_useless(detector, sample)
    if extra := detector.declarations()["extra_model"]:
        tell("%s uses: %s", setup.name, extra)
    fitted = FittedDetector(
        setup.method,
        detector,
        preprocessing.crop,
        None,
        class_names if names_match else [],
        References() if shown is None else References.of(shown, detector.classifier, thumbnails),
        identities(train),
    )
    return fitted if held is None else fitted.calibrated_on(held, cache)
