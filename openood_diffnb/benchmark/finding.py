"""From the arguments of `diffnb report` to results."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import DiffNBError
from .host_tables import HostTable, experiment_of, is_host_table
from .results import Result
from .runs import RUN_FILE, Run


def find_results(paths: Sequence[Path]) -> list[Result]:
    """Each path is a run, an `--out` folder of runs, or OpenOOD's CSV file or a folder of them."""
    folders: dict[Path, Path] = {}
    tables: dict[Path, dict[Path, None]] = {}
    for path in paths:
        place = path.parent if path.name in (RUN_FILE, "ood.csv") else path
        own = [place / RUN_FILE] if (place / RUN_FILE).is_file() else []
        if runs := own or sorted(path.glob(f"[!.]*/{RUN_FILE}")):
            folders |= {file.resolve(): file.parent for file in runs}
            continue
        files = [path] if path.is_file() else sorted(filter(is_host_table, path.rglob("*.csv")))
        if not (files := [x for x in files if not x.with_name(RUN_FILE).exists() or x == path]):
            raise DiffNBError(f"{path} holds no {RUN_FILE}; give the --out folder of `diffnb eval`")
        for file in files:
            tables.setdefault(experiment_of(file), {})[file.resolve()] = None
    results: list[Result] = list(map(Run, folders.values()))
    for files_of_seeds in tables.values():
        (table := HostTable(list(files_of_seeds))).join(results)
        results.append(table)
    counts = Counter((result.benchmark, result.name) for result in results)
    for result in results:
        if counts[result.benchmark, result.name] > 1:
            result.name = _longer_name(result, results)
    return results


def _longer_name(result: Result, results: Sequence[Result]) -> str:
    """The shortest end of its path that no other result has."""
    own, *_ = places = [x.folder.resolve().parts for x in (result, *results)]
    length = next(n for n in range(2, len(own) + 2) if sum(p[-n:] == own[-n:] for p in places) <= 2)
    return "/".join(own[-length:])
