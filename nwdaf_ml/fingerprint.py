"""A digest of settings, files and data, to tell whether any of them changed between two starts."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from pydantic import BaseModel

from nwdaf_ml.code_files import code_digest
from nwdaf_ml.data import Samples
from nwdaf_ml.data.files import file_digest

_BLOCK_BYTES = 2**22


def fingerprint(*parts: object) -> str:
    """A file counts by its content, code with its imports, and settings without their defaults."""
    return blake3(json.dumps(parts, sort_keys=True, default=_as_json).encode()).hexdigest()


def _as_json(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True)
    if isinstance(value, Samples):
        return value.arrays, value.users
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return value.tolist()
        return value.dtype.str, value.shape, _content_digest(np.atleast_1d(value))
    if isinstance(value, Path) and value.is_file():
        if value.suffix == ".py":
            return code_digest(value)
        # Servers store fingerprints, so another algorithm would invalidate their stored models.
        return file_digest(value, blake3)
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return str(value)


def _content_digest(array: NDArray[Any]) -> str:
    """Hash in blocks of rows: a copy of overlapping windows is far larger than their view."""
    digest = blake3()
    rows = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        digest.update(array[start : start + rows].tobytes())
    return digest.hexdigest()
