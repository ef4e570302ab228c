"""The files that an NF's `data` names, and their content's digest."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel


def files_of(data: BaseModel) -> list[Path]:
    """Every path among the keys. Generated data has none."""
    paths = []
    for key, value in data:
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Path) or (key == "file" and isinstance(item, str)):
                paths.append(Path(item))
    return paths


def content_digest(path: Path) -> str:
    """The SHA-256 of a file, or of the names and content of the files in a folder."""
    if path.is_dir():
        files = sorted(each for each in path.rglob("*") if each.is_file())
        listing = [(str(each.relative_to(path)), content_digest(each)) for each in files]
        return hashlib.sha256(repr(listing).encode()).hexdigest()
    status = path.stat()
    return _cached_digest(path, status.st_size, status.st_ctime_ns)


def file_digest(path: Path, algorithm: Callable[[], Any] = hashlib.sha256) -> str:
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, algorithm).hexdigest())


@lru_cache(maxsize=4096)
def _cached_digest(path: Path, size: int, changed_at: int) -> str:
    """The size and the time are part of the cache's key, so that a changed file is read again."""
    return file_digest(path)
