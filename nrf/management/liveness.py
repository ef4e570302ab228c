"""Heartbeat timers. They are not stored: after a restart, every NF gets a fresh period."""

import time
from collections import OrderedDict
from itertools import takewhile


class Liveness:
    """A timer for each NF. All have the same length, so they expire in the order of touching."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._deadlines: OrderedDict[str, float] = OrderedDict()
        self._postponed_s = 0.0
        """Added to every deadline."""

    def touch(self, nf_id: str) -> None:
        self._deadlines[nf_id] = time.monotonic() + self._timeout_s - self._postponed_s
        self._deadlines.move_to_end(nf_id)

    def touch_all(self) -> None:
        for nf_id in list(self._deadlines):
            self.touch(nf_id)

    def postpone_all(self, seconds: float) -> None:
        self._postponed_s += seconds

    def __contains__(self, nf_id: str) -> bool:
        return nf_id in self._deadlines

    def forget(self, nf_id: str) -> None:
        self._deadlines.pop(nf_id, None)

    def expired(self, now: float) -> list[str]:
        """The NFs whose period has run out at this `time.monotonic()`."""
        return list(takewhile(lambda nf_id: self.has_expired(nf_id, now), self._deadlines))

    def has_expired(self, nf_id: str, now: float) -> bool:
        return nf_id in self and self._deadlines[nf_id] + self._postponed_s <= now
