"""The error that users are meant to read."""


class DiffNBError(ValueError):
    """A problem with an input. The message names the cause; the command prints no traceback."""
