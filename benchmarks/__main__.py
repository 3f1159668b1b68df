"""Every module here that defines `main` is one command."""

import logging
import pkgutil
from importlib import import_module
from pathlib import Path

import click

commands = click.Group(help="Measurements of accuracy and speed, and the papers' experiments.")
for found in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if not found.name.startswith("_"):
        module = import_module(f"benchmarks.{found.name}")
        if hasattr(module, "main"):
            commands.add_command(module.main, found.name.replace("_", "-"))

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("openood_diffnb").setLevel(logging.INFO)
    commands(prog_name="python -m benchmarks")
