from pathlib import Path

import click

from openood_diffnb.cli.common import FOLDER
from openood_diffnb.core.destinations import Destination
from openood_diffnb.denoisers.loading import read_unet
from openood_diffnb.students.base import CARD_FILE
from openood_diffnb.students.loading import read_observer
from openood_diffnb.training.folder import FILES


@click.command()
@click.argument("folder", type=FOLDER)
@click.option("--out", type=FOLDER, required=True)
def main(folder: Path, out: Path) -> None:
    """Copy what `diffnb train` wrote, in half precision and without its state, for the package."""
    read = read_observer if (folder / CARD_FILE).exists() else read_unet
    with Destination(out, "package", FILES) as claim, claim.writing() as scratch:
        read(str(folder)).half().write(scratch)
