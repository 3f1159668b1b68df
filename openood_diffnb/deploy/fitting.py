"""Fitting and calibrating a detector on a user's own images."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import nn

from ..benchmark.classifiers import load_network
from ..benchmark.normalization import NormalizationLike
from ..benchmark.scoring import Scorer
from ..detectors.base import Detector, InDistribution
from ..detectors.classifier import TorchClassifier
from ..detectors.nearest import classifier_bank
from ..detectors.registry import Setup
from ..detectors.with_denoiser import DiffusionDetector
from ..errors import DiffNBError
from ..hashing import image_digests
from ..images import READ_CHUNK, ImageSet, resize, to_pixels
from ..runtime import log, pick_device, shared_map
from ..storage import Tensors
from .fitted import FittedDetector
from .inputs import Images, as_image_set, choose_preprocessing, training_set
from .portable import export_classifier

DEFAULT_POSTPROCESSOR = "diffknn"
THUMBNAIL_SIZE = 32
LABEL_SAMPLE = 256


def fit(
    images: Images,
    classifier: nn.Module | str | os.PathLike[str],
    postprocessor: str | Setup = DEFAULT_POSTPROCESSOR,
    *,
    labels: Sequence[int] | None = None,
    calibration: Images | None = None,
    normalization: NormalizationLike | None = None,
    image_size: int | None = None,
    **options: Any,
) -> FittedDetector:
    """Fit `postprocessor`, with `options`, on in-distribution `images`.

    `images` is a folder with one subfolder per class, or images with their `labels`.
    `calibration` holds in-distribution images that neither the classifier nor the denoiser has
    seen; without them the detector gives scores but no verdicts.
    """
    setup = postprocessor if isinstance(postprocessor, Setup) else Setup.named(postprocessor)
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in options.items()}
    if setup.is_default("resize"):  # the classifier, not a benchmark, sets the image size here
        options = {"resize": True, **options}
    setup = replace(setup.assigned(options), search=False)
    setup.options()
    net = classifier if isinstance(classifier, nn.Module) else load_network(os.fspath(classifier))
    train, class_names = training_set(images, labels)
    statistics, crop = choose_preprocessing(net, train, normalization, image_size)
    log.info("The classifier gets %d × %d images, %s", crop.size, crop.size, statistics)
    train = train.cropped(crop).remembering()
    wrapped = TorchClassifier(net.to(pick_device()), statistics, crop.size)
    place = (
        shlex.join(["--images", os.fspath(images)])
        if isinstance(images, str | os.PathLike)
        else "--images DIR"
    )
    detector = setup.build(wrapped, InDistribution(None, place))
    detector.shares_work = False
    names_match = _labels_are_outputs(detector, train)
    held = None if calibration is None else as_image_set(calibration, crop).remembering()
    if held is not None:
        _refuse_overlap(train, held)
    portable = export_classifier(wrapped, detector.classifier_outputs)
    detector.fit(train)
    references = detector.reference_images(train)
    gallery = {} if references is None else _gallery(wrapped, references)
    detector.classifier = portable
    return FittedDetector(
        setup.method,
        detector,
        crop,
        calibration=None if held is None else Scorer(detector).score(held, "Calibrating").conf,
        class_names=class_names if names_match else [],
        gallery=gallery,
    )


def _labels_are_outputs(detector: Detector[Any], train: ImageSet) -> bool:
    """Whether the classifier numbers the classes as the labels do.

    A conditional denoiser is asked for the classifier's class, so it must.
    """
    sample = train.spread(LABEL_SAMPLE)
    pred = detector.classifier.outputs(sample.read(), "logits")[0].argmax(1).cpu()
    labels = torch.tensor(sample.labels)
    renumbered = sum(int(pred[labels == y].bincount().max()) for y in labels.unique())
    accuracy, best = (pred == labels).float().mean().item(), renumbered / len(sample)
    matches = accuracy >= 0.9 * best
    if not matches:
        message = (
            f"the classifier agrees with {accuracy:.0%} of the labels, and would with {best:.0%} "
            "if the classes were numbered differently. Folders are numbered in the order of "
            "their names; check that order, the normalisation and the image size"
        )
        if (
            isinstance(detector, DiffusionDetector)
            and detector.needs_classes
            and accuracy < best / 2
        ):
            raise DiffNBError(message)
        log.warning("Note: %s.", message)
    return matches


def _digests(images: ImageSet) -> list[bytes]:
    def work(rows: range) -> list[bytes]:
        return image_digests(images.read(rows))

    return list(chain.from_iterable(shared_map(work, len(images), READ_CHUNK, "Reading")))


def _refuse_overlap(train: ImageSet, calibration: ImageSet) -> None:
    if not len(calibration):
        raise DiffNBError("there are no calibration images")
    seen = dict(zip(_digests(train), train.names, strict=True))
    pairs = zip(_digests(calibration), calibration.names, strict=True)
    if shared := [(name, seen[image]) for image, name in pairs if image in seen]:
        raise DiffNBError(
            f"the calibration and training images overlap in {len(shared)} image(s): "
            f"{shared[0][0]} equals {shared[0][1]}. Images that a model has seen would "
            "understate the false alarms."
        )


def _gallery(classifier: TorchClassifier, images: ImageSet) -> Tensors:
    size = [min(THUMBNAIL_SIZE, classifier.size)] * 2
    belief, pred = classifier_bank(classifier, images)[0].softmax(1).max(1)
    pixels = images.map(lambda batch: to_pixels(resize(batch / 255, size)), "Thumbnails")
    return {"pixels": pixels, "pred": pred, "belief": belief}
