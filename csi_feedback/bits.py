"""Integer fields as a bit string, most significant bit first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint8]
"""One report a row, one 0 or 1 a column."""


def width_of(choices: int) -> int:
    """The number of bits needed to index so many choices."""
    return (choices - 1).bit_length()


def bit_positions(widths: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each bit of the string, its field and its place value in that field."""
    fields = np.repeat(np.arange(len(widths)), widths)
    return fields, 2 ** (np.cumsum(widths)[fields] - 1 - np.arange(len(fields)))


def pack(values: NDArray[Any], widths: Sequence[int]) -> Bits:
    """(reports, fields) -> (reports, bits)."""
    if ((values < 0) | (values >= 2 ** np.array(widths))).any():
        raise ValueError("a value does not fit its field")
    fields, places = bit_positions(widths)
    return np.asarray(values[:, fields] // places % 2, np.uint8)


def unpack(bits: Bits, widths: Sequence[int]) -> NDArray[np.int64]:
    """(reports, bits) -> (reports, fields)."""
    fields, places = bit_positions(widths)
    totals = np.pad(np.cumsum(bits * places, axis=1), ((0, 0), (1, 0)))
    ends = np.searchsorted(fields, np.arange(len(widths) + 1))
    return np.diff(totals[:, ends], axis=1)
