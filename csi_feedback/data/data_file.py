"""The project's own CSI data file: a versioned .npz, described in docs/csi-data.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from csi_feedback.data.containers import StoredArray, stored_arrays
from csi_feedback.samples import CsiSamples, csi_samples
from nwdaf_ml.data import Samples
from nwdaf_ml.data.files import replacing
from nwdaf_ml.errors import InputError

FORMAT_KEY = "nwdaf_fl_csi_format"
FORMAT_VERSION = 1
_ARRAYS = (FORMAT_KEY, "eigenvectors", "eigenvalues", "users", "array")


def write_data_file(path: Path, samples: Samples) -> None:
    """Write atomically. A .npy file gets only the eigenvectors, with no layer axis at rank 1."""
    vectors = samples.arrays["eigenvectors"]
    content: dict[str, Any] = {name: array[:, None] for name, array in samples.arrays.items()}
    content |= {FORMAT_KEY: FORMAT_VERSION, "users": samples.users, "array": samples.info["array"]}
    with replacing(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, vectors[:, 0] if vectors.shape[1] == 1 else vectors)
        else:
            np.savez(file, **{name: item for name, item in content.items() if item is not None})


def read_data_file(path: Path) -> CsiSamples:
    return from_data_file(stored_arrays(path))


def from_data_file(stored: Mapping[str, StoredArray]) -> CsiSamples:
    """Read the file's arrays. Each slot becomes one sample, which keeps its user's number."""
    arrays = {name: stored[name].read() for name in _ARRAYS if name in stored}
    version = np.ravel(arrays.get(FORMAT_KEY, [])).tolist()
    if version != [FORMAT_VERSION]:
        raise InputError(f"the CSI data file has format {version}: upgrade nwdaf-fl to read it")
    vectors, values = arrays.get("eigenvectors"), arrays.get("eigenvalues")
    users, array = arrays.get("users"), arrays.get("array")
    if vectors is None or vectors.ndim != 5 or vectors.dtype.kind != "c":
        raise InputError("`eigenvectors` must be complex (samples, slots, layers, subbands, ports)")
    count, slots = vectors.shape[:2]
    if values is not None and values.shape != vectors.shape[:-1]:
        raise InputError(f"`eigenvalues` has shape {values.shape}, not {vectors.shape[:-1]}")
    if users is not None and users.size != count:
        raise InputError(f"`users` has {users.size} entries for {count} samples")
    if array is not None and (
        array.size != 2 or array.min() < 1 or 2 * array.astype(int).prod() != vectors.shape[-1]
    ):
        raise InputError(f"`array` must be [N1, N2] with 2 x N1 x N2 = {vectors.shape[-1]} ports")
    if users is None and slots > 1:
        users = np.arange(count)
    samples = csi_samples(
        vectors.reshape(count * slots, *vectors.shape[2:]),
        None if values is None else values.reshape(count * slots, *values.shape[2:]),
        None if users is None else np.repeat(users.astype(np.int64), slots),
        None if array is None else (int(array.flat[0]), int(array.flat[1])),
    )
    samples.info["slots"] = slots
    return samples
