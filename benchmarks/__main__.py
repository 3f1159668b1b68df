"""Every module here that defines `main` is one command."""

import logging
import pkgutil
from importlib import import_module
from pathlib import Path

import click

commands = click.Group(help="Measurements of accuracy and speed, and the papers' experiments.")
for found in pkgutil.walk_packages([str(Path(__file__).parent)], "benchmarks."):
    if not (name := found.name.rpartition(".")[2]).startswith("_"):
        module = import_module(found.name)
        if hasattr(module, "main"):
            commands.add_command(module.main, name.replace("_", "-"))

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("openood_diffnb").setLevel(logging.INFO)
    commands(prog_name="python -m benchmarks")
