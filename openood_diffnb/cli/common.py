"""Arguments that several commands take."""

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
    "an ONNX, TorchScript or .pt2 file; or file.py:function."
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
