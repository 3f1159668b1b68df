import tempfile

import click

from ..lab import Lab, empty_cache, experiment
from .commands import data_arguments, diffnb_command, measure


@experiment()
@click.option("--postprocessor", "names", multiple=True, default=("knn", "diffnb"))
def main(lab: Lab, names: tuple[str, ...]) -> None:
    """Time and peak memory of a whole `diffnb eval`, from an empty cache."""
    rows: list[list[object]] = [["", "seconds", "peak GB"]]
    for name in names:
        arguments = [*data_arguments(lab), "--classifier", lab.spec, "--postprocessor", name]
        arguments += [f"--set={key}={value}" for key, value in lab.assignments.items()]
        with tempfile.TemporaryDirectory() as out, empty_cache():
            cost = measure(diffnb_command("eval", *arguments, "--out", out))
        rows.append([name, round(cost.seconds), cost.gigabytes])
    lab.report(rows, sets={"train": lab.benchmark.train, **lab.benchmark.test_sets})
