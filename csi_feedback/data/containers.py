"""Named arrays from NumPy, MATLAB and HDF5 files, each read on demand. Nothing is unpickled."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.errors import InputError

MAX_ARRAY_GIB = 8

_ERRORS = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError)
_COMPLEX_FIELDS = (("real", "imag"), ("re", "im"))
_MATLAB_NUMBERS = ("double", "single", "int", "uint", "logical")


@dataclass(frozen=True)
class StoredArray:
    """An array of which only the header has been read."""

    path: Path
    name: str
    shape: tuple[int, ...]
    value_bytes: int
    load: Callable[[], NDArray[Any]]
    is_mapped: bool = False
    """A mapped array takes memory only for the parts that are copied from it."""

    def read(self) -> NDArray[Any]:
        if not self.is_mapped:
            check_memory(f"the array `{self.name}`", self.shape, self.value_bytes)
        with _reporting_read_errors(self.path):
            return self.load()


def check_memory(what: str, shape: tuple[int, ...], value_bytes: int) -> None:
    # Narrower numbers become float32.
    gib = math.prod(shape) * max(value_bytes, 4) / 2**30
    if gib > MAX_ARRAY_GIB:
        raise InputError(
            f"{what} of shape {shape} needs {gib:,.1f} GiB, and the limit is {MAX_ARRAY_GIB} GiB: "
            "save a part of it"
        )


def stored_arrays(path: Path) -> dict[str, StoredArray]:
    """The numeric arrays of a file, with their axes as the program that wrote them showed them."""
    listers = {".npy": _numpy, ".npz": _numpy, ".mat": _matlab, ".h5": _hdf5, ".hdf5": _hdf5}
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError("no such file")
    if suffix not in listers:
        raise InputError(f"unknown file type; use one of {', '.join(listers)}")
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    with _reporting_read_errors(path):
        return {array.name: array for array in listers[suffix](path)}


@contextmanager
def _reporting_read_errors(path: Path) -> Iterator[None]:
    """Report a reader's exceptions as an `InputError`."""
    try:
        yield
    except _ERRORS as error:
        cause = str(error).partition("\n")[0]
        if "pickle" in cause or "Python objects" in cause:
            cause = "it holds something other than plain arrays"
        raise InputError(f"not a readable {path.suffix.lower()} file ({cause})") from error


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iufc"


def _numpy(path: Path) -> Iterator[StoredArray]:
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        if _is_numeric(content.dtype):
            size = content.itemsize
            yield StoredArray(path, path.stem, content.shape, size, lambda: content, is_mapped=True)
        return
    with content:
        for member in content.zip.namelist():
            if not member.endswith(".npy"):
                continue
            with content.zip.open(member) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if _is_numeric(dtype):
                load = partial(_read_npz, path, member)
                yield StoredArray(path, member.removesuffix(".npy"), shape, dtype.itemsize, load)


def _read_npz(path: Path, member: str) -> NDArray[Any]:
    with np.load(path, allow_pickle=False) as content:
        return np.asarray(content[member])


def _matlab(path: Path) -> Iterator[StoredArray]:
    import h5py
    from scipy.io.matlab import whosmat

    if h5py.is_hdf5(path):  # Version 7.3
        yield from _hdf5(path)
        return
    with _matlab_errors():
        variables = whosmat(path)
    for name, shape, kind in variables:
        if kind.startswith(_MATLAB_NUMBERS):
            # The header does not say whether the values are complex, so assume that they are.
            size = 16 if kind == "double" else 8
            yield StoredArray(path, name, shape, size, partial(_read_matlab, path, name))


def _read_matlab(path: Path, name: str) -> NDArray[Any]:
    from scipy.io.matlab import loadmat

    with _matlab_errors():
        return np.asarray(loadmat(path, variable_names=[name])[name])


@contextmanager
def _matlab_errors() -> Iterator[None]:
    from scipy.io.matlab import MatReadError

    try:
        yield
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError(error) from error


def _hdf5(path: Path) -> Iterator[StoredArray]:
    import h5py

    arrays = []

    def collect(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#"):  # '#' is MATLAB's own
            return
        dtype = item.dtype.base
        if item.shape is None or not (_is_numeric(dtype) or dtype.names in _COMPLEX_FIELDS):
            return
        # MATLAB stores columns first, so HDF5 sees its axes in reverse.
        reverse = "MATLAB_class" in item.attrs or path.suffix.lower() == ".mat"
        shape = item.shape + item.dtype.shape
        load = partial(_read_hdf5, path, name, reverse)
        arrays.append(
            StoredArray(path, name, shape[::-1] if reverse else shape, dtype.itemsize, load)
        )

    with h5py.File(path, "r") as file:
        file.visititems(collect)
    yield from arrays


def _read_hdf5(path: Path, name: str, reverse: bool) -> NDArray[Any]:
    import h5py

    with h5py.File(path, "r") as file:
        array = np.asarray(file[name][()])
    if array.dtype.names:
        real, imaginary = array.dtype.names
        array = array[real] + 1j * array[imaginary]
    return array.T if reverse else array
