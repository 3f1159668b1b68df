"""`diffnb compare`: a benchmark made of a user's folders."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..benchmark.datasets import Benchmark
from ..benchmark.evaluation import OwnPostprocessor, evaluate
from ..benchmark.runs import Run
from ..benchmark.sections import DatasetSection
from ..classifiers.models import Model
from ..core.cache import Cache
from ..core.errors import DiffNBError
from ..core.processes import tell
from ..data.folders import read_folder
from ..data.images import OOD, ImageSet
from ..deploy import conformal
from ..deploy.checks import sample_of
from ..deploy.fitting import without_benchmark
from ..deploy.inputs import as_image_set, training_set
from ..deploy.overlap import refuse_copies
from ..deploy.preparation import Stated
from ..detectors.base import Context
from ..detectors.registry import Setup
from .selection import as_postprocessor

DEFAULT_NAMES = ("diffknn", "diffnb", "knn", "energy", "msp")
INSIDE, GROUP = "in-distribution", "ood"
HELD_OUT_SHARE = 5  # one image in this many, if no folder of unseen ones is given


@dataclass(frozen=True)
class FolderBenchmark(Benchmark):
    """Its sets are ready-made, and none is for a search."""

    sets: dict[str, ImageSet] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tests = {name: images for name, images in self.sets.items() if name}
        vars(self).update(
            train=self.sets[""],
            test=tests[INSIDE],
            test_sets=tests,
            groups={GROUP: list(tests)[1:]},
        )

    def context(self) -> Context:
        return Context(None, self.arguments)

    def validation(self) -> list[ImageSet]:
        return []


def _set_names(folders: Sequence[Path]) -> list[str]:
    names = [folder.resolve().name for folder in folders]
    taken = [INSIDE, GROUP, *names]
    return [name if taken.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def compare(
    images: Path,
    held_out: Path | None,
    ood: Sequence[Path],
    model: Model,
    stated: Stated,
    setups: Sequence[Setup],
    rate: float,
    out: Path,
    batch_size: int | None,
    feature_layer: str | None,
) -> Iterator[Run]:
    train, class_names = training_set(images, None)
    preprocessing = stated.preprocessing(model, train)
    tell("The classifier gets %s", preprocessing)
    train = train.cropped(crop := preprocessing.crop)
    if held_out is None:
        rows = set(train.spread_rows(max(1, len(train) // HELD_OUT_SHARE)))
        tell(
            "Holding out %d of the images. If the classifier was trained on them, give --held-out",
            len(rows),
        )
        inside, train = (
            train.select(sorted(rows)),
            train.select(r for r in range(len(train)) if r not in rows),
        )
    else:
        inside, names = read_folder(held_out, crop)
        inside = inside if names == class_names else replace(inside, labels=None)
    conformal.check_rate(np.empty(len(inside)), rate)
    refuse_copies(train, inside)
    classifier = model.classifier(preprocessing, batch_size, feature_layer)
    if inside.labels is not None:  # an accuracy only where the folders are the classifier's classes
        sample = sample_of(inside)
        pred = sample.map(lambda pixels: classifier.predict(pixels)[0], "Checking").numpy()
        inside = inside if np.mean(pred == sample.labels) > 0.5 else replace(inside, labels=None)
    sets = {"": train.remembering(), INSIDE: inside}
    for name, folder in zip(_set_names(ood), ood, strict=True):
        if not folder.is_dir():
            raise DiffNBError(f"{folder} is not a folder")
        found = as_image_set(folder, crop)
        sets[name] = replace(found, labels=[OOD] * len(found))
    dataset = DatasetSection(
        name=INSIDE, num_classes=classifier.classes, image_size=min(crop.shape)
    )
    arguments = shlex.join(["--images", str(images)])
    benchmark = FolderBenchmark(dataset, {}, Path(), arguments, preprocessing, sets)
    postprocessors = [
        OwnPostprocessor(setup, always_timed=True)
        if setup.detector_type
        else as_postprocessor(setup)
        for setup in map(without_benchmark, setups)
    ]
    models = {"": replace(model, as_published=False)}  # its preprocessing is settled
    return evaluate(
        benchmark, models, postprocessors, out, Cache.default(), batch_size, feature_layer
    )


def comparison_table(runs: Sequence[Run], rate: float) -> str:
    """The share caught is of verdicts that are calibrated on the held-out images."""
    rows = {}
    for run in runs:
        scores, inside = run.seeds[0], run.id_conf(run.seeds[0])
        row = rows[run.name] = {("AUROC", name): run.mean["AUROC"][name] for name in run.ood_names}
        for name in run.ood_names:
            caught = [conformal.p_value(inside, conf) <= rate for conf in scores[name].conf]
            row[f"caught at {100 * rate:g}% false alarms, %", name] = 100 * np.mean(caught)
        row["time", "ms an image"] = 1000 / run.facts["images_per_second"]
    return pd.DataFrame.from_dict(rows, "index").to_string(float_format="{:.1f}".format)
