"""A benchmark: an in-distribution set and its OOD sets, described in OpenOOD's YAML."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from ..config import CONFIGS, Options, merge, read_config, section
from ..decoding import Crop, Interpolation
from ..detectors.base import InDistribution
from ..detectors.classifier import Normalization
from ..errors import DiffNBError
from ..images import ImageSet
from .lists import read_list
from .normalization import parse_normalization

GROUPS = ("nearood", "farood")
_SET_NAME = re.compile(r'\w[^/\\:*?"<>|\x00-\x1f]*')  # fit for a file name, and never a formula


class _Section(Options):
    """OpenOOD's files hold loader settings too, which mean nothing here."""

    model_config = ConfigDict(extra="ignore")


class ListFile(_Section):
    data_dir: str
    imglist_pth: str


class DatasetSection(_Section):
    name: str
    num_classes: int = Field(ge=1, le=100_000)
    image_size: int = Field(ge=1, le=1024)
    pre_size: int | None = Field(None, ge=1, le=2048)
    interpolation: Interpolation = "bilinear"
    normalization_type: Any = None
    mean: Any = None
    std: Any = None
    train: ListFile | None = None
    val: ListFile | None = None
    test: ListFile | None = None


@dataclass(frozen=True)
class Benchmark:
    """Lists are read, and their images checked to exist, when first asked for."""

    dataset: DatasetSection
    ood: dict[str, Any]
    root: Path
    data: InDistribution

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def normalization(self) -> Normalization:
        dataset = self.dataset
        stated = dataset.mean is not None or dataset.std is not None
        if not stated and dataset.normalization_type is None:
            raise DiffNBError(
                f"the data set {self.name} needs `normalization_type`, or `mean` and `std`"
            )
        return parse_normalization(
            (dataset.mean, dataset.std) if stated else dataset.normalization_type
        )

    @property
    def crop(self) -> Crop:
        size = self.dataset.image_size
        return Crop(size, self.dataset.pre_size or size, self.dataset.interpolation)

    def _read(self, listed: ListFile | None, what: str, classes: int | None) -> ImageSet:
        if listed is None:
            raise DiffNBError(
                f"the data set {self.name} has no `{what}` list, which this run needs"
            )
        path, folder = (self._locate(given) for given in (listed.imglist_pth, listed.data_dir))
        return read_list(path, folder, self.crop, classes)

    def _locate(self, given: str) -> Path:
        """A path starts at the data root, which OpenOOD's own configs spell `./data`."""
        path = Path(given.replace("\\", "/")).expanduser()
        if path.parts[:1] == ("data",) and not (self.root / path).exists():
            path = path.relative_to("data")
        return self.root / path

    def _read_ood(self, parent: Mapping[str, Any], key: str) -> ImageSet:
        listed = ListFile.parse(parent[key], f"ood_dataset `{key}`") if parent.get(key) else None
        return self._read(listed, f"ood_dataset {key}", None)

    @cached_property
    def train(self) -> ImageSet:
        return self._read(self.dataset.train, "train", self.dataset.num_classes)

    @cached_property
    def val(self) -> ImageSet:
        return self._read(self.dataset.val, "val", self.dataset.num_classes)

    @cached_property
    def test(self) -> ImageSet:
        return self._read(self.dataset.test, "test", self.dataset.num_classes)

    @cached_property
    def ood_val(self) -> ImageSet:
        return self._read_ood(self.ood, "val")

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The names of the near and the far sets."""
        listed = {g: section(self.ood, g, "ood_dataset").get("datasets") or [] for g in GROUPS}
        if not any(listed.values()) or not all(isinstance(v, list) for v in listed.values()):
            raise DiffNBError("ood_dataset needs `nearood` or `farood`, with `datasets: [names]`")
        groups = {group: list(map(str, names)) for group, names in listed.items() if names}
        names = [self.name, *(name for names in groups.values() for name in names)]
        for name in names:
            if not _SET_NAME.fullmatch(name) or names.count(name) > 1 or name in GROUPS:
                raise DiffNBError(f"the set name {name!r} is repeated, or unfit for a file name")
        return groups

    @cached_property
    def test_sets(self) -> dict[str, ImageSet]:
        """The ID test set under its own name, then the OOD sets."""
        sets = {self.name: self.test}
        for group, names in self.groups.items():
            listed = {str(name): entry for name, entry in self.ood[group].items()}
            sets |= {name: self._read_ood(listed, name) for name in names}
        return sets


def describes_data(config: Mapping[str, Any]) -> bool:
    return "dataset" in config or "ood_dataset" in config


def load_benchmark(identity: str | None, root: Path, configs: Sequence[Path] = ()) -> Benchmark:
    """The benchmark that `identity` (a packaged name or a YAML file) and `configs` describe."""
    files = [path for path in configs if describes_data(read_config(path))]
    arguments = [argument for path in files for argument in ("--config", str(path))]
    if identity is not None:
        arguments = ["--id", identity, *arguments]
        packaged = CONFIGS / "datasets" / f"{identity}.yml"
        if packaged.is_file() or Path(identity).is_file():
            files.insert(0, packaged if packaged.is_file() else Path(identity))
    if not files:
        known = ", ".join(sorted(path.stem for path in (CONFIGS / "datasets").glob("*.yml")))
        raise DiffNBError(f"--id must be one of {known} or a data set's YAML file, not {identity}")
    config: dict[str, Any] = {}
    setters: dict[str, Path] = {}
    for path in files:
        given = read_config(path)
        config = merge(config, given)
        setters |= dict.fromkeys(section(given, "dataset", path), path)
    origin = ", ".join(map(str, files))
    dataset = DatasetSection.parse(
        section(config, "dataset", origin), f"{origin}: dataset", setters
    )
    if (dataset.pre_size or dataset.image_size) < dataset.image_size:
        raise DiffNBError(f"{origin}: pre_size must be at least image_size")
    data = InDistribution(dataset.name, shlex.join([*arguments, "--data-root", str(root)]))
    return Benchmark(dataset, section(config, "ood_dataset", origin), root, data)
