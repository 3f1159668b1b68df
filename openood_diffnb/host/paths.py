"""What the user typed, for the postprocessors that OpenOOD's scripts build in another folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.code import split_reference


@dataclass
class Typed:
    folder: Path | None = None  # where the command was typed, if the script runs elsewhere
    aliases: dict[str, str] = field(default_factory=dict)  # `file.py:Class` by the class's name

    def path(self, value: Any) -> Any:
        """A value that names a file or a folder from where it was typed, as an absolute path."""
        if self.folder is None or not isinstance(value, str) or value in ("", "auto", "none"):
            return value
        if (self.folder / value).exists():
            return str(self.folder / value)
        if (reference := split_reference(value)) and reference[0].endswith(".py"):
            return f"{self.path(reference[0])}:{reference[1]}"
        return "+".join(map(self.path, value.split("+"))) if "+" in value else value

    def postprocessor(self, name: str) -> str:
        return self.aliases.get(name) or (self.path(name) if split_reference(name) else name)


typed = Typed()
