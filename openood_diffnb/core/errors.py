"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class DiffNBError(ValueError):
    """A problem with an input. The message names the cause; the command prints no traceback."""


def suggestion(given: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = {name.lower(): name for name in known}
    if close := get_close_matches(str(given).lower(), names, 1):
        return f"(did you mean `{names[close[0]]}`?)"
    return f"(known: {', '.join(names.values()) or 'none'})"
