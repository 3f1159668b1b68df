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
classifier_option = click.option(
    "--classifier",
    required=True,
    metavar="SPEC",
    help="An OpenOOD checkpoint, a folder of s0, s1, ... or file.py:function or module:function.",
)
id_option = click.option(
    "--id", "identity", metavar="NAME", help="cifar10, cifar100, or a data set's YAML file."
)
data_root_option = click.option(
    "--data-root",
    type=FOLDER,
    default="data",
    show_default=True,
    help="Where the lists' paths start.",
)
