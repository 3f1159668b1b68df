"""The `diffnb` command group."""

import logging
import os
import sys
from typing import Any

import click

from .. import __version__
from ..core.errors import DiffNBError
from .benchmark import attack, download, evaluate, openood
from .cache import cache
from .compare import compare
from .demo import demo
from .denoisers import interpolate, sample, train
from .deploy import calibrate, explain, fit, score
from .report import report


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (DiffNBError, OSError) as error:
            if (
                "WORLD_SIZE" in os.environ
            ):  # as Python notes an uncaught error, for the exit handler
                sys.last_value = error
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Diffusion-based out-of-distribution detection."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    log = logging.getLogger("openood_diffnb")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)


for command in (
    *(demo, train, sample, interpolate),
    *(download, evaluate, report, attack, openood),
    *(fit, calibrate, score, explain, compare, cache),
):
    main.add_command(command)
