"""`diffnb eval`, for the command and for Python."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..benchmark import evaluation
from ..benchmark.datasets import load_benchmark
from ..benchmark.runs import Run
from ..classifiers.loading import ModelLike, PathLike, load_models
from ..core.cache import Cache
from ..core.processes import on_main
from .selection import as_postprocessor, choose_setups


def run_benchmark(
    identity: str | None,
    data_root: Path,
    classifier: ModelLike,
    names: Sequence[str],
    configs: Sequence[Path],
    assignments: Mapping[str, Any],
    out: Path,
    fsood: bool,
    weights: PathLike | None,
    batch_size: int | None,
    feature_layer: str | None,
) -> Iterator[Run]:
    postprocessors = list(map(as_postprocessor, choose_setups(names, configs, assignments)))
    benchmark = load_benchmark(identity, data_root, configs, fsood)
    models = load_models(classifier, weights)
    return evaluation.evaluate(
        benchmark, models, postprocessors, out, Cache.default(), batch_size, feature_layer
    )


def evaluate(
    id: PathLike | None,
    classifier: ModelLike,
    postprocessor: str | Sequence[str] = (),
    *,
    data_root: PathLike = "data",
    config: PathLike | Sequence[PathLike] = (),
    fsood: bool = False,
    weights: PathLike | None = None,
    feature_layer: str | None = None,
    batch_size: int | None = None,
    out: PathLike | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Do what `diffnb eval` does with the same arguments; `options` are its `--set`.

    `classifier` may also be a network, or a list of them as seeds. The result has OpenOOD's rows
    and columns. A list of postprocessors adds an index level, and several seeds add columns such
    as `AUROC s.d.`. Files are kept only in `out`.
    """
    names = [postprocessor] if isinstance(postprocessor, str) else postprocessor
    configs = [Path(x) for x in ([config] if isinstance(config, str | os.PathLike) else config)]
    with tempfile.TemporaryDirectory() as scratch:
        runs = run_benchmark(
            None if id is None else os.fspath(id),
            Path(data_root),
            classifier,
            names,
            configs,
            options,
            Path(out or scratch),
            fsood,
            weights,
            batch_size,
            feature_layer,
        )
        tables = {}
        try:
            for run in runs:
                tables[run.name] = _figures(run)
        except evaluation.SomeFailed as error:
            error.table = pd.concat(tables, names=["postprocessor"]) if tables else None
            raise
    if isinstance(postprocessor, str):
        return on_main(lambda: next(iter(tables.values())))
    return on_main(lambda: pd.concat(tables, names=["postprocessor"]))


def _figures(run: Run) -> pd.DataFrame:
    if len(run.tables) == 1:
        return run.mean
    spread = pd.DataFrame(np.std(run.tables, 0), run.mean.index, run.mean.columns + " s.d.")
    return run.mean.join(spread)
