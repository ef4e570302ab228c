"""A digest of settings, files and data, to tell whether any of them changed between two starts."""

import json
from pathlib import Path

import numpy as np
from blake3 import blake3
from pydantic import BaseModel

from nwdaf_ml.data import Samples
from nwdaf_ml.data.files import file_digest


def fingerprint(*parts: object) -> str:
    """A file counts by its content, and settings by what differs from their defaults."""
    return blake3(json.dumps(parts, sort_keys=True, default=_as_json).encode()).hexdigest()


def _as_json(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_defaults=True)
    if isinstance(value, Samples):
        return value.arrays, value.users
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return value.tolist()
        content = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return value.dtype.str, value.shape, blake3(content.data).hexdigest()
    if isinstance(value, Path) and value.is_file():
        # Servers store fingerprints, so another algorithm would invalidate their stored models.
        return file_digest(value, blake3)
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return str(value)
