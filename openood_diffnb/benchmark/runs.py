"""The folder that one postprocessor's evaluation leaves behind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict

from .. import __version__
from ..classifiers.models import Model
from ..core.destinations import Destination
from ..core.errors import DiffNBError
from ..core.execution import pick_device
from ..core.files import (
    check_format,
    checksums,
    read_json,
    read_manifest,
    write_json,
    write_manifest,
    write_text,
)
from ..core.options import Options
from ..core.processes import world_size
from ..data.cropping import Crop
from ..data.images import ImageSet
from ..detectors.registry import Setup
from ..detectors.scoring import Scores
from .datasets import Benchmark
from .metrics import bootstrap_auroc
from .results import Result
from .score_files import read_scores, write_scores
from .tables import ignores_classifier, pooled, result_table, summary_table

RUN_FORMAT = 2
RUN_FILE, TABLE_FILE = "run.json", "ood.csv"


class Facts(Options):
    """What a reader needs of `run.json`."""

    model_config = ConfigDict(extra="allow")
    postprocessor: str
    method: str | None = None  # where `postprocessor` is the label of a variant
    id: str
    csid: list[str] = []
    groups: dict[str, list[str]]
    seeds: list[str]
    classifier: str
    classifier_origin: str = ""
    search: Any = []
    crop: dict[str, Any]
    image_folders: dict[str, str]
    device: str
    options: dict[str, Any]
    outlier_data: bool
    extra_model: str | None
    train_images: int
    images_per_second: float | None

    @property
    def set_names(self) -> list[str]:
        return [self.id, *self.csid, *(name for names in self.groups.values() for name in names)]


@dataclass(frozen=True)
class SeedResult:
    scores: dict[str, Scores]
    facts: dict[str, Any]  # options, model hashes, declarations and speed


def _file_names(seeds: Iterable[str], sets: Iterable[str]) -> list[str]:
    own = [RUN_FILE, TABLE_FILE, *(f"scores/{name}.npz" for name in sets)]
    return [RUN_FILE, TABLE_FILE, *(Path(seed, name).as_posix() for seed in seeds for name in own)]


def run_destination(folder: Path, benchmark: Benchmark, seeds: Sequence[str]) -> Destination:
    """A run replaces an earlier run of the same benchmark, which may have had fewer sets."""
    inherited = []
    if (path := folder / RUN_FILE).is_file():
        earlier = Facts.parse(check_format(read_json(path), RUN_FORMAT, path), str(path))
        inside = (earlier.id, earlier.csid) == (benchmark.name, benchmark.shifted)
        if not inside or not benchmark.test_sets.keys() >= set(earlier.set_names):
            raise DiffNBError(
                f"{folder} holds a run of another benchmark ({', '.join(earlier.set_names)}), "
                "which would be lost; choose another --out"
            )
        inherited = _file_names(earlier.seeds, earlier.set_names)
    return Destination(folder, "eval", _file_names(seeds, benchmark.test_sets), (), inherited)


def _across_seeds(seeds: Mapping[str, SeedResult]) -> dict[str, Any]:
    """The first seed's facts, which describe the cost, and every seed's choices if they differ."""
    facts = [result.facts for result in seeds.values()]

    def merged(values: list[Any]) -> Any:
        same = all(value == values[0] for value in values)
        return values[0] if same else dict(zip(seeds, values, strict=True))

    by_key = {
        part: {key: merged([each[part][key] for each in facts]) for key in facts[0][part]}
        for part in ("options", "model_hashes")
    }
    return facts[0] | by_key | {"search": merged([each["search"] for each in facts])}


def write_run(
    out: Destination,
    benchmark: Benchmark,
    setup: Setup,
    model: Model,
    seeds: Mapping[str, SeedResult],
) -> None:
    common = {
        "format": RUN_FORMAT,
        "postprocessor": setup.title,
        "method": setup.name,
        "id": benchmark.name,
        "csid": benchmark.shifted,
        "groups": benchmark.groups,
        "classifier": model.architecture,
        "classifier_origin": model.origin,
        "crop": vars(benchmark.crop),
        "image_folders": {
            name: str((images.listing.folder if images.listing else Path()).resolve())
            for name, images in benchmark.test_sets.items()
        },
        "device": str(pick_device()),
        "processes": world_size(),
        "versions": {
            "openood-diffnb": __version__,
            **{package: version(package) for package in ("torch", "diffusers", "numpy")},
        },
    }
    id_names = [benchmark.name, *benchmark.shifted]
    tables = {s: result_table(each.scores, id_names, benchmark.groups) for s, each in seeds.items()}
    repeated = ignores_classifier([result.scores for result in seeds.values()])
    with out.writing() as scratch:
        for seed, result in seeds.items():
            for name, scores in result.scores.items():
                write_scores(scratch / seed / "scores" / f"{name}.npz", scores)
        # The tables come last and get no checksum: nothing reads them, and a spreadsheet may.
        files = checksums(scratch)
        for seed in filter(None, seeds):
            write_manifest(
                scratch / seed / RUN_FILE, {**common, "seeds": [""], **seeds[seed].facts}
            )
            write_text(scratch / seed / TABLE_FILE, summary_table([tables[seed]]).to_csv())
        facts = {**common, "seeds": list(seeds), **_across_seeds(seeds), "files": files}
        write_json(scratch / RUN_FILE, facts)
        write_text(scratch / TABLE_FILE, summary_table(list(tables.values()), repeated).to_csv())


class Run(Result):
    """A finished run, read back."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = Facts.parse(read_manifest(folder / RUN_FILE, RUN_FORMAT), str(folder / RUN_FILE))
        self.facts = facts.model_dump()
        self.name, self.id_name, self.groups = facts.postprocessor, facts.id, facts.groups
        self.method, self.full_spectrum = facts.method or facts.postprocessor, bool(facts.csid)
        self.outlier_data, self.extra_model = facts.outlier_data, facts.extra_model
        self.id_names = [facts.id, *facts.csid]
        self.ood_names = [name for names in self.groups.values() for name in names]
        self.seeds = [
            {
                name: read_scores(folder / seed / "scores" / f"{name}.npz")
                for name in facts.set_names
            }
            for seed in facts.seeds
        ]
        self.sizes = {name: len(scores.conf) for name, scores in self.seeds[0].items()}

    def __str__(self) -> str:
        notes = [
            *["full spectrum"] * (len(self.id_names) > 1),
            *["uses outlier data"] * self.facts["outlier_data"],
            *filter(None, [self.facts["extra_model"]]),
        ]
        title = "; ".join([self.name, *notes])
        return f"{title}\n{self.summary().rename_axis(None).to_string()}\n"

    @property
    def benchmark(self) -> str:
        sizes = ", ".join(f"{name} {count:,}" for name, count in self.sizes.items())
        return f"{self.board}: {sizes}"

    def summary(self) -> pd.DataFrame:
        return summary_table(self.tables, ignores_classifier(self.seeds))

    def id_conf(self, seed: Mapping[str, Scores]) -> np.ndarray:
        return pooled(seed, self.id_names).conf

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        return [result_table(scores, self.id_names, self.groups) for scores in self.seeds]

    @cached_property
    def mean(self) -> pd.DataFrame:
        return sum(self.tables[1:], self.tables[0]) / len(self.tables)

    @cached_property
    def auroc_draws(self) -> dict[str, np.ndarray]:
        """Bootstrap draws over images of each row's AUROC, averaged over the seeds."""
        draws = [
            bootstrap_auroc(self.id_conf(s), {n: s[n].conf for n in self.ood_names}, self.groups)
            for s in self.seeds
        ]
        return {row: np.mean([seed[row] for seed in draws], 0) for row in draws[0]}

    def same_images(self, other: Run) -> bool:
        mine, theirs = self.seeds[0], other.seeds[0]
        return list(mine) == list(theirs) and all(
            np.array_equal(mine[name].image_name, theirs[name].image_name) for name in mine
        )

    def images(self, name: str) -> ImageSet:
        scores, folder = self.seeds[0][name], Path(self.facts["image_folders"][name])
        names = scores.image_name.tolist()
        paths = [folder / image for image in names]
        return ImageSet(paths, names, None, Crop(**self.facts["crop"]))
