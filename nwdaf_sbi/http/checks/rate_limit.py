"""The limit on requests a second from one address (TS 29.500 clause 6.4)."""

import time

from nwdaf_sbi.http.problem import Problem

_BURST_S = 2.0
_TRACKED_ADDRESSES = 10_000


class RateLimit:
    """The generic cell rate algorithm: one number for each address, and no timer."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._caught_up_at: dict[str, float] = {}

    def admit(self, address: str) -> None:
        now = time.monotonic()
        due = max(self._caught_up_at.get(address, now), now) + 1 / self._per_second
        if due > now + _BURST_S:
            detail = f"the limit of {self._per_second} requests a second is exceeded"
            raise Problem(429, "NF_CONGESTION_RISK", detail, headers={"Retry-After": "1"})
        if len(self._caught_up_at) >= _TRACKED_ADDRESSES:
            self._caught_up_at.clear()
        self._caught_up_at[address] = due
