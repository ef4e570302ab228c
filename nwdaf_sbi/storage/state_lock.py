"""Keeps a second process out of an NF's state folder."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nwdaf_sbi.errors import SetupError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system releases the lock when the process ends, even in a crash."""
    with (folder / "lock").open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise SetupError(
                f"another process uses the state folder {folder}: give each NF its own `state_dir`"
            ) from None
        yield
