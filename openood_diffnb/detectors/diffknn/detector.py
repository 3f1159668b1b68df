"""What DiffKNN does whatever gives the second opinion, and the choice of that."""

from itertools import compress
from typing import Any

import torch
from torch import Tensor

from ...classifiers.base import Classifier
from ...classifiers.maps import SUMMARIES
from ...core.errors import DiffNBError
from ...core.files import Tensors
from ...data.images import ImageSet
from ...networks import NETWORK_OPTIONS
from ...students.loading import default_student
from ..base import Context, Detector
from ..features import Features
from ..nearest import Bank
from ..with_denoiser import choose_denoiser
from .opinion import ProbeRecipe
from .options import DEFAULTS, DiffKNNOptions
from .views import LOOKS, look_at

MAX_MAPS_SIDE = 64  # for larger images the further passes would cost more than they give
LOGIT_MARGIN = 6  # the logits are scaled so that the top one leads their mean by this, on average
# A look counts only if this share of some training images keep their class: digits have no mirror.
STEADY_SHARE, STEADY_TRIAL_IMAGES = 0.9, 500


def _choose_opinion(options: DiffKNNOptions, context: Context, classifier: Classifier) -> str:
    """The one that the options name, else the data set's student, else the classifier's own."""
    named = [key for key in NETWORK_OPTIONS if getattr(options, key) != "auto"]
    if options.opinion == "auto" and not named:
        if default_student(context.data_name, classifier):
            return "student"
        small = max(classifier.shape) <= MAX_MAPS_SIDE
        return "maps" if small and classifier.has(*SUMMARIES) else "feature"
    opinion = named[0] if options.opinion == "auto" else options.opinion
    if unused := [key for key in named if key != opinion]:
        raise DiffNBError(f"opinion={opinion} uses no {unused[0]}, but one is set")
    return opinion


def _choose_student(
    options: DiffKNNOptions, context: Context, classifier: Classifier
) -> DiffKNNOptions:
    if options.student != "auto":
        return options
    if (student := default_student(context.data_name, classifier)) is None:
        raise DiffNBError(
            "opinion=student needs a student of your in-distribution images. Train one with\n"
            f"    diffnb train {context.train_arguments} --config scratch --out runs/student\n"
            "and then set the option student=runs/student."
        )
    return options.replace(student=student)


class DiffKNN(Detector[DiffKNNOptions]):
    """conf = the sum of `weigh`'s terms: agreement, less distance, less unusualness.

    Agreement is high only if the classifier and a second opinion name the same class. Distance is
    to the training images, in the features of both. See docs/diffknn.md.
    """

    options_type = DiffKNNOptions
    needs_training_images = True
    features: Features
    bank: Bank

    @classmethod
    def variant(
        cls, options: DiffKNNOptions, context: Context, classifier: Classifier
    ) -> tuple[type[Detector[Any]], Any]:
        from .with_classifier import ClassifierDiffKNN
        from .with_student import StudentDiffKNN
        from .with_unet import UNetDiffKNN

        opinion = _choose_opinion(options, context, classifier)
        options = options.with_defaults({"opinion": opinion, **DEFAULTS[opinion]})
        if opinion == "student":
            return StudentDiffKNN, _choose_student(options, context, classifier)
        if opinion == "denoiser":
            return UNetDiffKNN, choose_denoiser(options, context, conditional=False)
        return ClassifierDiffKNN, options

    def weigh(self, pixels: Tensor) -> tuple[Tensor, Tensors, list[Tensor]]:
        """`pred`, the weighted terms by name, and the images' places in the bank's space."""
        raise NotImplementedError

    def score(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pred, terms, _ = self.weigh(pixels)
        return pred, torch.stack(list(terms.values())).sum(0)

    def nearest_references(self, pixels: Tensor, count: int) -> Tensor:
        return self.bank.nearest(self.weigh(pixels)[2], count)[1]

    def probe_recipe(self, view_share: float) -> ProbeRecipe:
        options = self.options
        return ProbeRecipe(
            seed=options.seed,
            view_images=round(view_share * int(options.probe_images)),
            probe_epochs=int(options.probe_epochs),
            views=options.views,
        )

    def steady_looks(self, images: ImageSet, pred: Tensor) -> Tensor:
        """Which of the looks to use, given the class of each of the training images."""
        looks, trial = LOOKS[1 : int(self.options.looks)], images.spread_rows(STEADY_TRIAL_IMAGES)

        def classes(pixels: Tensor) -> Tensor:
            return torch.stack(
                [self.features.of(look_at(pixels, x))[0].argmax(1) for x in looks], 1
            )

        if not looks:
            return torch.tensor([True])
        kept = (images.select(trial).map(classes, "Looks") == pred[trial, None]).float().mean(0)
        return torch.cat([torch.tensor([True]), kept >= STEADY_SHARE])

    def look(self, pixels: Tensor) -> list[Tensors]:
        """The classifier's outputs for each look. The first is the image as it is."""
        looks = compress(LOOKS[: int(self.options.looks)], self.state["steady"].tolist())
        return [self.features.parts(look_at(pixels, look)) for look in looks]
