"""The load that each NF has had, sampled at one period."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nwdaf_sbi.types.nrf import ExtSnssai

Loads = NDArray[np.float64]


@dataclass(frozen=True)
class Reading:
    """One NF at one time."""

    nf_type: str
    load: float
    sets: tuple[str, ...] = ()
    slices: tuple[ExtSnssai, ...] = ()
    """Empty means all."""


class LoadHistory:
    """The last `length` load samples of each NF."""

    def __init__(self, length: int) -> None:
        self._length = length
        self.nfs: dict[str, Reading] = {}
        """The last reading of each NF, by instance ID and in the order of the rows."""
        self.times: NDArray[np.float64] = np.empty(0)
        self.loads: Loads = np.empty((0, 0))
        """(NFs, times), with NaN where an NF reported nothing."""

    def add(self, time: float, readings: Mapping[str, Reading]) -> None:
        nfs = self.nfs | dict(readings)
        loads = np.pad(self.loads, ((0, len(nfs) - len(self.nfs)), (0, 1)), constant_values=np.nan)
        loads[:, -1] = [readings[each].load if each in readings else np.nan for each in nfs]
        loads = loads[:, -self._length :]
        remembered = np.flatnonzero(~np.isnan(loads).all(axis=1))
        items = list(nfs.items())
        self.nfs = dict(items[row] for row in remembered)
        self.loads = loads[remembered]
        self.times = np.append(self.times, time)[-self._length :]

    def recent(self, window: int) -> tuple[Loads, Loads]:
        """Each NF's last values with the gaps bridged, and the share of them that was measured.

        The row of an NF that is not in the last sample stays NaN.
        """
        last = self.loads[:, -window:]
        last = np.pad(last, ((0, 0), (window - last.shape[1], 0)), constant_values=np.nan)
        measured, places = ~np.isnan(last), np.arange(window)
        for row in np.flatnonzero(measured[:, -1] & ~measured.all(axis=1)):
            last[row] = np.interp(places, places[measured[row]], last[row, measured[row]])
        return last, measured.mean(axis=1)
