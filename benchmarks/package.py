from pathlib import Path

import click

from openood_diffnb.cli.common import FOLDER
from openood_diffnb.core.destinations import Destination
from openood_diffnb.denoisers.loading import read_unet
from openood_diffnb.denoisers.saving import CARD_FILE, save_denoiser


@click.command()
@click.option("--denoiser", required=True, help="A folder that `diffnb train` wrote.")
@click.option("--seen", multiple=True, help="A data set that it was trained on. Repeatable.")
@click.option("--out", type=FOLDER, required=True)
def main(denoiser: str, seen: tuple[str, ...], out: Path) -> None:
    """Copy a denoiser in half precision and without its training state, for the package."""
    model = read_unet(denoiser).half()
    model.card = model.card.replace(seen=sorted({*seen, *model.card.seen}))
    with Destination(out, "package", [CARD_FILE]) as claim, claim.writing() as scratch:
        save_denoiser(model, scratch)
