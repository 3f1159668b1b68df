import tempfile
from pathlib import Path

import click
import torch
import yaml

from openood_diffnb.benchmark.lists import write_list

from .commands import data_arguments, diffnb_command, measure
from .lab import Lab, empty_cache, experiment


@experiment()
@click.option("--count", "counts", type=click.IntRange(1), multiple=True, default=(16_000, 160_000))
def main(lab: Lab, counts: tuple[int, ...]) -> None:
    """Time and peak memory of `diffnb eval` as one OOD set grows. Use a small denoiser."""
    size = lab.benchmark.dataset.image_size
    options = {"denoiser": lab.denoiser_source, **lab.assignments}
    rows: list[list[object]] = [["Images", "seconds", "peak GB"]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        noise = torch.randint(256, (max(counts), 3, size, size), dtype=torch.uint8)
        write_list(folder / "all.txt", folder, "noise", noise, [-1] * len(noise))
        lines = (folder / "all.txt").read_text().splitlines(keepends=True)
        near = {
            "datasets": ["noise"],
            "noise": {"data_dir": scratch, "imglist_pth": f"{scratch}/some.txt"},
        }
        config = {"ood_dataset": {"nearood": near, "farood": {"datasets": []}}}
        (folder / "noise.yml").write_text(yaml.safe_dump(config))
        arguments = [
            *data_arguments(lab),
            "--config",
            folder / "noise.yml",
            "--classifier",
            lab.spec,
        ]
        arguments += ["--postprocessor=diffnb", *(f"--set={k}={v}" for k, v in options.items())]
        for count in counts:
            (folder / "some.txt").write_text("".join(lines[:count]))
            with empty_cache():
                cost = measure(diffnb_command("eval", *arguments, "--out", folder / "out"))
            rows.append([count, cost.seconds, f"{cost.gigabytes:.3f}"])
    lab.report(rows)
