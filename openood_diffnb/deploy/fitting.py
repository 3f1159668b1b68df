"""Fitting and calibrating a detector on a user's own images."""

import copy
import os
import shlex
from collections.abc import Sequence
from typing import Any

from torch import nn

from ..classifiers.loading import load_network
from ..classifiers.network import TorchClassifier
from ..core.cache import Cache
from ..core.execution import pick_device
from ..core.processes import tell
from ..data.normalization import NormalizationLike
from ..detectors import scoring
from ..detectors.base import Context
from ..detectors.registry import Setup
from . import checks
from .fitted import FittedDetector
from .inputs import Images, as_image_set, choose_preprocessing, training_set
from .references import References

DEFAULT_POSTPROCESSOR = "diffknn"


def fit(
    images: Images,
    classifier: nn.Module | str | os.PathLike[str],
    postprocessor: str | Setup = DEFAULT_POSTPROCESSOR,
    *,
    labels: Sequence[int] | None = None,
    calibration: Images | None = None,
    normalization: NormalizationLike | None = None,
    image_size: int | None = None,
    thumbnails: bool = False,
    **options: Any,
) -> FittedDetector:
    """Fit `postprocessor`, with `options`, on in-distribution `images`.

    A method that needs classes takes them from one subfolder per class, or from `labels`.
    `calibration` holds in-distribution images that neither the classifier nor the denoiser has
    seen; without them the detector gives scores but no verdicts. With `thumbnails` it keeps small
    copies of the training images, for explanations.
    """
    setup = postprocessor if isinstance(postprocessor, Setup) else Setup.named(postprocessor)
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    if setup.is_default("resize"):  # the classifier, not a benchmark, sets the image size here
        options = {"resize": True, **options}
    setup = setup.assigned(options).at({})
    setup.options()
    net = classifier if isinstance(classifier, nn.Module) else load_network(os.fspath(classifier))
    train, class_names = training_set(images, labels)
    statistics, crop = choose_preprocessing(net, train, normalization, image_size)
    tell("The classifier gets %d × %d images, %s", crop.size, crop.size, statistics)
    train, cache = train.cropped(crop).remembering(), Cache.default()
    # A copy, so that whatever the caller later does to the network leaves the calibration true.
    wrapped = copy.deepcopy(TorchClassifier(net.to(pick_device()), statistics, crop.size))
    folder = os.fspath(images) if isinstance(images, str | os.PathLike) else "DIR"
    detector = setup.build(wrapped, Context(None, shlex.join(["--images", folder])))
    checks.refuse_unfinished(detector)
    names_match = checks.labels_are_outputs(detector, train)
    held = None if calibration is None else as_image_set(calibration, crop).remembering()
    if held is not None:
        checks.refuse_overlap(train, held)
    detector = scoring.fit(detector, train, cache)
    checks.refuse_useless(detector, train)
    if extra := detector.declarations()["extra_model"]:
        tell("%s uses: %s", setup.name, extra)
    shown = detector.reference_images(train)
    return FittedDetector(
        setup.method,
        detector,
        crop,
        None if held is None else scoring.Scorer(detector, cache).score(held, "Calibrating").conf,
        class_names if names_match else [],
        References() if shown is None else References.of(shown, wrapped, thumbnails),
    )
