import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from openood_diffnb.core.files import atomic
from openood_diffnb.core.processes import on_main
from openood_diffnb.denoisers.saving import Manifest
from openood_diffnb.report.plots import panels
from openood_diffnb.training.building import build_denoiser
from openood_diffnb.training.denoising import DenoiserTraining
from openood_diffnb.training.folder import STATE_FILE
from openood_diffnb.training.recipe import load_recipe

from ..lab import Lab, experiment

# Without the lead, the score shows the denoiser and not the classifier.
SETTINGS = {"timestep": 300, "steps": 4, "repeats": 2, "guidance": 8, "lead_power": 0}


def snapshot(training: DenoiserTraining, folder: Path) -> None:
    with atomic(folder) as scratch:
        shutil.copytree(training.out, scratch, ignore=shutil.ignore_patterns(STATE_FILE, ".*"))


def examples_seen(training: Mapping[str, Any]) -> int:
    """By a network and its ancestors, from the `training` of its card."""
    if not training:
        return 0
    own: int = training["steps"] * training["recipe"]["batch_size"]
    return own + examples_seen(training.get("parent", {}))


@experiment(limit=1000)
@click.option("--config", "configs", multiple=True, help="The recipe's files or names.")
@click.option("--snapshots", type=click.IntRange(1), default=4, show_default=True)
@click.option("--base", help="Also measure each snapshot as the guide of this denoiser.")
@click.option("--precision", default="fp32", help="Of the measurements.")
def main(
    lab: Lab, configs: tuple[str, ...], snapshots: int, base: str | None, precision: str
) -> None:
    """Train a conditional denoiser, and follow `diffnb`'s validation AUROC as the steps double.

    `--set` changes the recipe. The denoiser and its snapshots are kept under --out. A run that
    continues a conditional denoiser (`pretrained`) measures that first.
    """
    recipe, benchmark = load_recipe(configs, lab.assignments), lab.benchmark
    lab.assignments = {"precision": precision}
    dataset = benchmark.dataset
    denoiser = build_denoiser(recipe, dataset.num_classes, dataset.image_size, [benchmark.name])
    training = DenoiserTraining(
        denoiser, recipe, benchmark.train, benchmark.val, lab.out / "denoiser"
    )
    prefixes = {"alone": ""} | ({"as a guide": f"{base}+"} if base else {})
    sets = lab.validation_sets

    def row(source: object, facts: Mapping[str, Any], loss: str = "") -> list[object]:
        detectors = (
            lab.detector("diffnb", denoiser=f"{x}{source}", **SETTINGS) for x in prefixes.values()
        )
        return [examples_seen(facts), loss, *(lab.auroc(d, sets) for d in detectors)]

    # The validation loss follows the seed's noise, so that of another run is not comparable.
    parent = denoiser.card.training.get("parent")
    results = [row(recipe.pretrained, parent)] if parent and parent["recipe"]["conditional"] else []
    for steps in sorted({max(1, recipe.steps >> halvings) for halvings in range(snapshots)}):
        folder = lab.out / "snapshots" / f"step{steps:08d}"
        if not on_main(folder.exists):
            training.run(until=steps)
            if training.step < steps:
                raise click.ClickException("out of time; the same command continues")
            on_main(partial(snapshot, training, folder))
        facts = Manifest.read(folder).card.training
        results.append(row(folder, facts, f"{facts['validation_loss']:.4f}"))
    msp = lab.auroc(lab.detector("msp"), sets)
    figure, axes = panels(1, 1, 5)
    examples, _, *curves = zip(*results, strict=True)
    for name, curve in zip(prefixes, curves, strict=True):
        axes[0, 0].plot(examples, curve, marker="o", label=name)
    axes[0, 0].axhline(msp, color="grey", ls=":", label="msp")
    axes[0, 0].set(xlabel="training examples", ylabel="validation AUROC", xscale="log")
    axes[0, 0].legend(frameon=False)
    header = ["Examples", "validation loss", *(f"AUROC {name}" for name in prefixes)]
    lab.report([header, *results, ["msp", "", *[msp] * len(prefixes)]], figure, sets)
