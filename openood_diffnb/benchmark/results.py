"""A table of results, whoever made it."""

from abc import ABC, abstractmethod
from pathlib import Path

import pandas as pd


class Result(ABC):
    folder: Path
    name: str
    id_name: str
    full_spectrum: bool
    groups: dict[str, list[str]]
    outlier_data: bool | None  # None if it is not known
    extra_model: str | None

    @property
    def board(self) -> str:
        return self.id_name + " (full spectrum)" * self.full_spectrum

    @property
    @abstractmethod
    def benchmark(self) -> str:
        """What the figures are of. Results with the same text can stand in one table."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """OpenOOD's rows and columns, as text."""
