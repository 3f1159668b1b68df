"""Arguments that several commands take."""

from collections.abc import Callable
from pathlib import Path

import click

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
EXISTING = click.Path(exists=True, path_type=Path)
SAMPLER = click.Choice(["ddim", "ddpm", "pndm", "pf", "pf+"])

set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Set an option. Repeatable."
)
CLASSIFIER_HELP = (
    "A checkpoint or a folder of seeds; timm:NAME, torchvision:NAME or a transformers name; "
    "an ONNX or .pt2 file; or file.py:function."
)
classifier_option = click.option(
    "--classifier", required=True, metavar="SPEC", help=CLASSIFIER_HELP
)
weights_option = click.option(
    "--weights", type=EXISTING, help="A checkpoint, or a folder of seeds, for that network."
)
feature_layer_option = click.option(
    "--feature-layer", metavar="NAME", help="The layer that gives the feature, if it is not found."
)
batch_option = click.option(
    "--batch-size", type=click.IntRange(1), help="The most images in any pass of any network."
)
fsood_option = click.option("--fsood", is_flag=True, help="The full-spectrum benchmark.")
id_option = click.option(
    "--id",
    "identity",
    metavar="NAME",
    help="cifar10, cifar100, imagenet200, imagenet, or a data set's YAML file.",
)
data_root_option = click.option(
    "--data-root",
    type=FOLDER,
    default="data",
    show_default=True,
    help="Where the lists' paths start.",
)
rate_option = click.option(
    "--false-alarm-rate",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    show_default=True,
    help="The share of in-distribution images that may be flagged.",
)
images_option = click.option("--images", type=FOLDER, required=True, help="In-distribution images.")


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """The classifier, and the fields of `Stated`."""
    options = (
        *(classifier_option, weights_option, feature_layer_option),
        click.option(
            "--normalization", help="cifar10, imagenet, ... or three means and three s.d."
        ),
        click.option(
            "--image-size", metavar="SIZE", help="The classifier's input: 224, or 224x320."
        ),
        click.option(
            "--pre-size",
            metavar="SIZE",
            help="The resize before the centre crop: 256, or 224x224 to stretch.",
        ),
        click.option("--interpolation", help="Of that resize: bilinear, bicubic, ..."),
        click.option(
            "--transform",
            metavar="FILE.py:NAME",
            help="Or the classifier's own pipeline, to be measured.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command
