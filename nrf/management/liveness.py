"""When each NF was last heard of. It stays out of SQL: after a restart all get a fresh period."""

import time
from collections import OrderedDict
from itertools import takewhile


class Liveness:
    def __init__(self, silence_s: float) -> None:
        self._silence_s = silence_s
        self._deadlines: OrderedDict[str, float] = OrderedDict()

    def touch(self, nf_id: str) -> None:
        self._deadlines[nf_id] = time.monotonic() + self._silence_s
        self._deadlines.move_to_end(nf_id)

    def touch_all(self) -> None:
        for nf_id in list(self._deadlines):
            self.touch(nf_id)

    def __contains__(self, nf_id: str) -> bool:
        return nf_id in self._deadlines

    def forget(self, nf_id: str) -> None:
        self._deadlines.pop(nf_id, None)

    def silent(self, now: float) -> list[str]:
        """Those whose period has run out at this `time.monotonic()`."""
        return list(takewhile(lambda nf_id: self._deadlines[nf_id] <= now, self._deadlines))
