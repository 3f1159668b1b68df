"""What `fit` refuses, because the detector would mislead."""

from typing import Any

import torch
from torch import Tensor

from ..core.errors import DiffNBError
from ..core.processes import tell
from ..data.cropping import Shape
from ..data.images import ImageSet
from ..data.pixels import resize, to_pixels
from ..detectors.base import Detector
from ..detectors.scoring import Scorer
from ..detectors.with_denoiser import DiffusionDetector

TRIAL_IMAGES = 16


def sample_of(train: ImageSet) -> ImageSet:
    """The images that these checks look at: 256 small ones, or fewer large ones."""
    return train.spread(max(TRIAL_IMAGES, train.chunk))


def refuse_unfinished(detector: Detector[Any]) -> None:
    for kind, network in detector.networks().items():
        if progress := network.card.unfinished:
            raise DiffNBError(
                f"the training of the {kind} {network.source} is unfinished, at {progress}. "
                "Repeat its `diffnb train` command to continue it, or add --set steps=N with the "
                "step that it has reached to end it there."
            )


def labels_are_outputs(detector: Detector[Any], sample: ImageSet) -> bool:
    """Whether the classifier numbers the classes as the labels do.

    A denoiser that has learned those labels is asked for the classifier's class, so it must.
    """
    if sample.labels is None:
        return False
    pred, labels = (
        sample.map(lambda x: detector.classifier.predict(x)[0], "Checking"),
        torch.tensor(sample.labels),
    )
    renumbered = sum(int(pred[labels == y].bincount().max()) for y in labels.unique())
    accuracy, best = (pred == labels).float().mean().item(), renumbered / len(sample)
    if accuracy >= 0.9 * best:
        return True
    message = (
        f"the classifier agrees with {accuracy:.0%} of the labels, and would with {best:.0%} "
        "if the classes were numbered differently. Folders are numbered in the order of their names"
    )
    draws = isinstance(detector, DiffusionDetector) and detector.draws_classifier_classes
    if draws and accuracy < best / 2:
        raise DiffNBError(f"{message}; check that order, the normalisation and the image size")
    tell("Classes will be shown by number: %s.", message)
    return False


def _nonsense(shape: Shape) -> Tensor:
    """Random colours at several scales, from one flat colour to one for each pixel."""
    random = torch.Generator().manual_seed(0)
    sides = [min(side, *shape) for side in (1, 4, 16, max(shape))]
    coarse = (torch.rand(TRIAL_IMAGES // len(sides), 3, s, s, generator=random) for s in sides)
    return to_pixels(torch.cat([resize(images, shape) for images in coarse]))


def refuse_useless(detector: Detector[Any], train: ImageSet) -> None:
    """A detector that has learned from these images must prefer them to images of nothing."""
    if not detector.needs_training_images:
        return
    scorer = Scorer(detector)
    inside = torch.from_numpy(scorer.score(train.spread(TRIAL_IMAGES), "Checking").conf)
    outside = scorer.score_pixels(_nonsense(detector.classifier.shape))[1]
    if (share := (inside[:, None] > outside).float().mean()) <= 0.5:
        raise DiffNBError(
            f"the fitted detector is useless: it prefers a training image to random colours only "
            f"{share:.0%} of the time. Check the normalisation and the image size, and that a "
            "number of neighbours that you set is well below the size of a class."
        )
