"""The `dataset` and `ood_dataset` sections of a config."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import Field, model_validator

from ..core.errors import DiffNBError, suggestion
from ..core.options import Options
from ..data.cropping import Interpolation

GROUPS = ("nearood", "farood", "osr")
SHIFTED = "csid"  # in-distribution classes under a covariate shift
# OpenOOD's files hold these too. They steer its loaders, and mean nothing here.
LOADER_KEYS = frozenset(
    {"num_workers", "num_gpus", "num_machines", "split_names", "dataset_class", "batch_size"}
    | {"shuffle", "interpolation", "feat_root", "oe"}
    | {"extra_data_pth", "extra_label_pth", "extra_percent", "orig_ratio"}
)
OOD_KEYS = ("val", *GROUPS, SHIFTED, "name", "num_classes", "pre_size", "image_size")
NORMALIZATION_KEYS = ("normalization_type", "mean", "std")


class _Section(Options):
    @model_validator(mode="before")
    @classmethod
    def _without_loader_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {k: v for k, v in given.items() if k in cls.model_fields or k not in LOADER_KEYS}


class ListFile(_Section):
    data_dir: str
    imglist_pth: str
    pre_size: int | None = Field(None, ge=1, le=2048)


class DatasetSection(_Section):
    name: str
    num_classes: int = Field(ge=1, le=100_000)
    image_size: int = Field(ge=1, le=1024)
    pre_size: int | None = Field(default=None, ge=1, le=2048)
    interpolation: Interpolation = "bilinear"
    normalization_type: Any = None
    mean: Any = None
    std: Any = None
    train: ListFile | None = None
    val: ListFile | None = None
    test: ListFile | None = None


def _refuse_unknown(given: Collection[str], known: Collection[str], place: str) -> None:
    if unknown := [key for key in given if key not in {*known, *LOADER_KEYS}]:
        raise DiffNBError(f"{place}: unknown key `{unknown[0]}` {suggestion(unknown[0], known)}")


def check_ood_keys(ood: Mapping[str, Any], origin: str) -> None:
    """A misspelt group or list would otherwise drop out of the table."""
    _refuse_unknown(ood, OOD_KEYS, f"{origin}: ood_dataset")
    if ood.get("val"):
        ListFile.parse(ood["val"], f"{origin}: ood_dataset val")
    for group in (*GROUPS, SHIFTED):
        if isinstance(sets := ood.get(group), Mapping) and sets:
            place = f"{origin}: ood_dataset {group}"
            entries = [name for name, entry in sets.items() if isinstance(entry, Mapping)]
            _refuse_unknown(sets, ["datasets", *entries], place)
            if not isinstance(names := sets.get("datasets"), list):
                raise DiffNBError(f"{place} needs `datasets: [names]`")
            for name in set(names) & set(entries):
                ListFile.parse(sets[name], f"{place} {name}")
            if absent := [name for name in names if name not in entries]:
                raise DiffNBError(
                    f"{place} has no set `{absent[0]}` {suggestion(absent[0], entries)}"
                )
