"""A benchmark: an in-distribution set and its OOD sets, described in OpenOOD's YAML."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.config import merge, read_config, section
from ..core.errors import DiffNBError, suggestion
from ..data.cropping import Crop
from ..data.images import ImageSet
from ..data.lists import read_list
from ..data.normalization import KNOWN, Normalization, parse_normalization
from ..data.preprocessing import Preprocessing
from ..detectors.base import Context
from .boards import FILES
from .sections import GROUPS, NORMALIZATION_KEYS, SHIFTED, DatasetSection, ListFile, check_ood_keys

_SET_NAME = re.compile(r'\w[^/\\:*?"<>|\x00-\x1f]*')  # fit for a file name, and never a formula
# What OpenOOD takes these values of `normalization_type` for.
HOST_NORMALIZATIONS = dict.fromkeys(("mnist", "aircraft", "cub", "cars"), KNOWN["half"])
HOST_NORMALIZATIONS["covid"] = Normalization((0.4907,) * 3, (0.2697,) * 3)


@dataclass(frozen=True)
class Benchmark:
    """Lists are read, and their images checked to exist, when first asked for."""

    dataset: DatasetSection
    ood: dict[str, Any]
    root: Path
    arguments: str  # those of a command that name it
    override: Preprocessing | None = None  # that of a published network

    @property
    def name(self) -> str:
        return self.dataset.name

    def context(self) -> Context:
        return Context(self.name, self.arguments)

    @property
    def normalization(self) -> Normalization:
        if self.override:
            return self.override.normalization
        dataset = self.dataset
        stated = dataset.mean is not None or dataset.std is not None
        if not stated and dataset.normalization_type is None:
            raise DiffNBError(
                f"the data set {self.name} needs `normalization_type`, or `mean` and `std`"
            )
        given = (dataset.mean, dataset.std) if stated else dataset.normalization_type
        return HOST_NORMALIZATIONS.get(str(given)) or parse_normalization(given)

    @property
    def crop(self) -> Crop:
        size = self.dataset.image_size
        own = Crop(size, self.dataset.pre_size or size, self.dataset.interpolation)
        return self.override.crop if self.override else own

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.normalization, self.crop)

    def _read(self, listed: ListFile | None, what: str, classes: int | None) -> ImageSet:
        if listed is None:
            raise DiffNBError(
                f"the data set {self.name} has no `{what}` list, which this run needs"
            )
        path, folder = (self._locate(given) for given in (listed.imglist_pth, listed.data_dir))
        crop = self.crop
        if listed.pre_size:
            crop = replace(
                crop, pre_size=listed.pre_size * min(crop.shape) // self.dataset.image_size
            )
        return read_list(path, folder, crop, classes)

    def _locate(self, given: str) -> Path:
        """A path starts at the data root, which OpenOOD's own configs spell `./data`."""
        path = Path(given.replace("\\", "/")).expanduser()
        if path.parts[:1] == ("data",) and not (self.root / path).exists():
            path = path.relative_to("data")
        return self.root / path

    def _read_ood(
        self, parent: Mapping[str, Any], key: str, classes: int | None = None
    ) -> ImageSet:
        listed = ListFile.parse(parent[key], f"ood_dataset `{key}`") if parent.get(key) else None
        return self._read(listed, f"ood_dataset {key}", classes)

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

    def validation(self) -> list[ImageSet]:
        """The ID and the OOD list of a search. OpenOOD's MNIST and open-set configs have none:
        they give a list of ID images in its place."""
        given = (self.ood.get("val") or {}).get("imglist_pth")
        inside = [each.imglist_pth for each in (self.dataset.val, self.dataset.test) if each]
        return [] if given in inside else [self.val, self.ood_val]

    def _names(self, group: str) -> list[str]:
        return list(section(self.ood, group, "ood_dataset").get("datasets") or [])

    @property
    def shifted(self) -> list[str]:
        """The names of the sets that count as in-distribution beside the test set."""
        return self._names(SHIFTED)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The names of the near and the far sets."""
        if not (groups := {group: self._names(group) for group in GROUPS if self._names(group)}):
            raise DiffNBError("ood_dataset needs `nearood` or `farood`, with `datasets: [names]`")
        names = [self.name, *self.shifted, *(name for names in groups.values() for name in names)]
        for name in names:
            if not _SET_NAME.fullmatch(name) or names.count(name) > 1 or name in GROUPS:
                raise DiffNBError(f"the set name {name!r} is repeated, or unfit for a file name")
        return groups

    @cached_property
    def test_sets(self) -> dict[str, ImageSet]:
        """The ID test set under its own name, any shifted sets, then the OOD sets."""
        sets, classes = {self.name: self.test}, self.dataset.num_classes
        sets |= {name: self._read_ood(self.ood[SHIFTED], name, classes) for name in self.shifted}
        for group, names in self.groups.items():
            sets |= {name: self._read_ood(self.ood[group], name) for name in names}
        return sets

    @property
    def ood_sets(self) -> dict[str, ImageSet]:
        return {name: self.test_sets[name] for names in self.groups.values() for name in names}


def describes_data(config: Mapping[str, Any]) -> bool:
    return "dataset" in config or "ood_dataset" in config


def load_benchmark(
    identity: str | None, root: Path, configs: Sequence[Path] = (), fsood: bool = False
) -> Benchmark:
    """The benchmark that `identity` (a packaged name or a YAML file) and `configs` describe.

    `fsood` asks for its full-spectrum form, which a config with `csid` has anyway.
    """
    files = [path for path in configs if describes_data(read_config(path))]
    arguments = [argument for path in files for argument in ("--config", str(path))]
    if identity is not None:
        arguments = ["--id", identity, *arguments]
        named = (section(read_config(path), "dataset", path).get("name") for path in files)
        if identity in FILES or Path(identity).is_file():
            files.insert(0, FILES.get(identity, Path(identity)))
        elif identity not in named:
            raise DiffNBError(
                f"--id {identity} is neither a YAML file nor a data set "
                + suggestion(identity, FILES)
            )
    if not files:
        raise DiffNBError(f"--id must be one of {', '.join(FILES)} or a data set's YAML file")
    config: dict[str, Any] = {}
    setters: dict[str, Path] = {}
    for path in files:
        given = read_config(path)
        keys = section(given, "dataset", path).keys()
        if "normalization_type" in keys:  # it overrides the numbers of an earlier file
            config = merge(config, {"dataset": dict.fromkeys(NORMALIZATION_KEYS)})
        config = merge(config, given)
        setters |= dict.fromkeys(keys, path)
    origin = ", ".join(map(str, files))
    dataset = DatasetSection.parse(
        section(config, "dataset", origin), f"{origin}: dataset", setters
    )
    if (dataset.pre_size or dataset.image_size) < dataset.image_size:
        raise DiffNBError(f"{origin}: pre_size must be at least image_size")
    ood = section(config, "ood_dataset", origin)
    if fsood and not ood.get(SHIFTED):
        if not config.get("full_spectrum"):
            raise DiffNBError(
                f"--fsood needs `csid` sets in ood_dataset, and {dataset.name} has none"
            )
        ood = ood | {SHIFTED: config["full_spectrum"]}
    check_ood_keys(ood, origin)
    return Benchmark(dataset, ood, root, shlex.join([*arguments, "--data-root", str(root)]))
