"""The folder that one postprocessor's evaluation leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..decoding import Crop
from ..errors import DiffNBError
from ..images import ImageSet
from ..runtime import pick_device, world_size
from ..storage import atomic, read_json, write_json, write_text
from .datasets import Benchmark
from .metrics import bootstrap_auroc
from .scoring import Scores
from .tables import result_table, summary_table

RUN_FORMAT = 1
RUN_FILE = "run.json"


@dataclass(frozen=True)
class SeedResult:
    scores: dict[str, Scores]
    facts: dict[str, Any]  # options, model hashes, declarations and speed


def check_destination(folder: Path) -> None:
    """A run replaces an earlier run as a whole, and nothing else."""
    ours = {RUN_FILE, "ood.csv", "scores"}
    entries = [entry for entry in folder.glob("*") if not entry.name.startswith(".")]
    seeds = [entry for entry in entries if (entry / RUN_FILE).is_file()]
    foreign = [entry for entry in entries if entry.name not in ours and entry not in seeds]
    foreign += [entry for seed in seeds for entry in seed.glob("[!.]*") if entry.name not in ours]
    if foreign or (entries and not (folder / RUN_FILE).is_file()):
        raise DiffNBError(
            f"{(foreign or entries)[0]} was not written by `diffnb eval`, and would be lost; "
            "move it or choose another --out"
        )
    folder.mkdir(parents=True, exist_ok=True)


def write_run(
    folder: Path, benchmark: Benchmark, classifier: str, seeds: Mapping[str, SeedResult]
) -> None:
    common = {
        "format": RUN_FORMAT,
        "postprocessor": folder.name,
        "id": benchmark.name,
        "groups": benchmark.groups,
        "classifier": classifier,
        "crop": vars(benchmark.crop),
        "image_folders": {
            name: str(images.listing.folder.resolve())
            for name, images in benchmark.test_sets.items()
            if images.listing
        },
        "device": str(pick_device()),
        "processes": world_size(),
        "versions": {
            "openood-diffnb": __version__,
            **{package: version(package) for package in ("torch", "diffusers", "numpy")},
        },
    }
    with atomic(folder) as scratch:
        tables = []
        for seed, result in seeds.items():
            tables.append(result_table(result.scores, benchmark.name, benchmark.groups))
            for name, scores in result.scores.items():
                scores.save(scratch / seed / "scores" / f"{name}.npz")
            write_text(scratch / seed / "ood.csv", summary_table(tables[-1:]).to_csv())
            write_json(scratch / seed / RUN_FILE, {**common, "seeds": [""], **result.facts})
        # Later seeds reuse the denoiser's work, so the first one's facts describe the cost.
        first = next(iter(seeds.values())).facts
        write_text(scratch / "ood.csv", summary_table(tables).to_csv())
        write_json(scratch / RUN_FILE, {**common, "seeds": list(seeds), **first})


class Run:
    """A finished run, read back."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.facts = read_json(folder / RUN_FILE, RUN_FORMAT)
        self.name: str = self.facts["postprocessor"]
        self.id_name: str = self.facts["id"]
        self.groups: dict[str, list[str]] = self.facts["groups"]
        self.ood_names = [name for names in self.groups.values() for name in names]
        self.seeds = [
            {
                name: Scores.load(folder / seed / "scores" / f"{name}.npz")
                for name in (self.id_name, *self.ood_names)
            }
            for seed in self.facts["seeds"]
        ]
        self.sizes = {name: len(scores.conf) for name, scores in self.seeds[0].items()}

    def __str__(self) -> str:
        mark = " (uses outlier data)" if self.facts["outlier_data"] else ""
        return f"{self.name}{mark}\n{summary_table(self.tables).rename_axis(None).to_string()}\n"

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        return [result_table(scores, self.id_name, self.groups) for scores in self.seeds]

    @cached_property
    def mean(self) -> pd.DataFrame:
        return sum(self.tables[1:], self.tables[0]) / len(self.tables)

    @cached_property
    def auroc_draws(self) -> dict[str, np.ndarray]:
        """Bootstrap draws over images of each row's AUROC, averaged over the seeds."""
        draws = [
            bootstrap_auroc(
                s[self.id_name].conf, {n: s[n].conf for n in self.ood_names}, self.groups
            )
            for s in self.seeds
        ]
        return {row: np.mean([seed[row] for seed in draws], 0) for row in draws[0]}

    def same_images(self, other: "Run") -> bool:
        mine, theirs = self.seeds[0], other.seeds[0]
        return list(mine) == list(theirs) and all(
            np.array_equal(mine[name].image_name, theirs[name].image_name) for name in mine
        )

    def images(self, name: str) -> ImageSet:
        scores, folder = self.seeds[0][name], Path(self.facts["image_folders"][name])
        names = scores.image_name.tolist()
        paths = [folder / image for image in names]
        return ImageSet(paths, names, scores.label.tolist(), Crop(**self.facts["crop"]))


def find_runs(paths: list[Path]) -> list[Run]:
    """Each path is one postprocessor's folder, or the `--out` folder that holds several."""
    runs = []
    for path in paths:
        files = [path / RUN_FILE] if (path / RUN_FILE).is_file() else path.glob(f"[!.]*/{RUN_FILE}")
        if not (found := [Run(file.parent) for file in sorted(files)]):
            raise DiffNBError(f"{path} holds no {RUN_FILE}; give the --out folder of `diffnb eval`")
        runs += found
    names = [run.name for run in runs]
    for run in runs:
        if names.count(run.name) > 1:
            run.name = str(run.folder)
    return runs
