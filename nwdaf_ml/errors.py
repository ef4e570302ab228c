"""The error that blames a user's input."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A setting, data file or model file cannot be used. Its one-line message says why."""


@contextmanager
def errors_in(source: object) -> Iterator[None]:
    """Put the name of a file, or of another source, before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
