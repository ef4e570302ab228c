"""Files whose headers promise more than the memory holds."""

import zipfile

import h5py
import numpy as np
import pytest

from csi_feedback.data.reading import read_csi
from csi_feedback.samples import unit_norm
from nwdaf_ml.errors import InputError
from tests.csi_feedback.training import noise

VECTORS = unit_norm(noise(8, 13, 32))
HUGE = (100_000_000, 13, 32)


def write_huge_header(file):
    header = {"descr": "<c8", "fortran_order": False, "shape": HUGE}
    np.lib.format.write_array_header_1_0(file, header)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["small"] = VECTORS
        file.create_dataset("huge", HUGE, np.complex64, chunks=(16, 13, 32))


def write_npz(path):
    np.savez(path, small=VECTORS)
    with zipfile.ZipFile(path, "a") as archive, archive.open("huge.npy", "w") as file:
        write_huge_header(file)


@pytest.mark.parametrize(("name", "write"), [("a.h5", write_hdf5), ("a.npz", write_npz)])
def test_only_the_array_asked_for_is_read(tmp_path, name, write):
    path = tmp_path / name
    write(path)
    vectors = read_csi(path, key="small").arrays["eigenvectors"]
    np.testing.assert_allclose(vectors[:, 0], VECTORS, atol=1e-6)
    with pytest.raises(InputError, match=r"set `key`.*huge \(100000000, 13, 32\)"):
        read_csi(path)
    with pytest.raises(InputError, match=r"`huge` .* needs 309\.9 GiB, and the limit is 8 GiB"):
        read_csi(path, key="huge")


@pytest.mark.parametrize("layout", [None, "samples, subcarriers, ports"])
def test_an_oversized_npy_is_refused_from_its_header(tmp_path, layout):
    with (tmp_path / "a.npy").open("wb") as file:
        write_huge_header(file)
        # The file is sparse, so it takes no room on the disk.
        file.truncate(file.tell() + 8 * np.prod(HUGE))
    with pytest.raises(InputError, match=r"a\.npy: .* the limit is 8 GiB"):
        read_csi(tmp_path / "a.npy", layout=layout)
