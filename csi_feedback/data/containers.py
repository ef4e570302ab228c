"""Named arrays from NumPy, MATLAB and HDF5 files. Nothing is unpickled."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.errors import InputError

_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The numeric arrays of a file, with their axes as the program that wrote them showed them."""
    readers = {".npy": _numpy, ".npz": _numpy, ".mat": _matlab, ".h5": _hdf5, ".hdf5": _hdf5}
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if suffix not in readers:
        raise InputError(f"{path}: unknown file type; use one of {', '.join(readers)}")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    try:
        arrays = readers[suffix](path)
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        if "pickle" in cause or "Python objects" in cause:
            cause = "it holds something other than plain arrays"
        raise InputError(f"{path}: not a readable {suffix} file ({cause})") from error
    return {name: array for name, array in arrays.items() if array.dtype.kind in "iufc"}


def _numpy(path: Path) -> dict[str, NDArray[Any]]:
    content = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return {path.stem: content}
    with content:
        return {name: np.asarray(array) for name, array in content.items()}


def _matlab(path: Path) -> dict[str, NDArray[Any]]:
    import h5py
    from scipy.io.matlab import MatReadError, loadmat

    if h5py.is_hdf5(path):  # Version 7.3
        return _hdf5(path)
    try:
        variables = loadmat(path)
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError(error) from error
    return {name: value for name, value in variables.items() if isinstance(value, np.ndarray)}


def _hdf5(path: Path) -> dict[str, NDArray[Any]]:
    import h5py

    arrays: dict[str, NDArray[Any]] = {}

    def collect(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or name.startswith("#"):  # '#' is MATLAB's own
            return
        array = np.asarray(item[()])
        if array.dtype.names in (("real", "imag"), ("re", "im")):
            real, imaginary = array.dtype.names
            array = array[real] + 1j * array[imaginary]
        # MATLAB stores columns first, so HDF5 sees its axes in reverse.
        arrays[name] = array.T if "MATLAB_class" in item.attrs or from_matlab else array

    from_matlab = path.suffix.lower() == ".mat"
    with h5py.File(path, "r") as file:
        file.visititems(collect)
    return arrays
