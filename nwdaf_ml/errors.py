"""The error that blames a user's input."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A setting, data file or model file cannot be used. Its one-line message says why."""


@contextmanager
def errors_in(source: object) -> Iterator[None]:
    """Name a file or other source in any `InputError`. A failure to read it becomes one too."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from error
