"""Limits the requests in flight, without letting frozen peers block the others."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil

MAX_PARALLEL = 32

# The share of its deadline that a request may spend in the queue if all before it are stalled.
_SHARE_IN_QUEUE = 0.1


class Slot:
    """One acquired place of a semaphore. It is released early if its holder stalls."""

    def __init__(self, free: asyncio.Semaphore, stalled_after_s: float) -> None:
        self._free = free
        self._stalled_after_s = stalled_after_s
        self._is_held = True
        self._watch()

    def report_progress(self) -> None:
        self._has_progressed = True

    def keep(self) -> None:
        """The peer has done its part, so any further wait is no stall."""
        self._timer.cancel()

    def release(self) -> None:
        self._timer.cancel()
        if self._is_held:
            self._is_held = False
            self._free.release()

    def _watch(self) -> None:
        self._has_progressed = False
        self._timer = asyncio.get_running_loop().call_later(self._stalled_after_s, self._check)

    def _check(self) -> None:
        if self._has_progressed:
            self._watch()
        else:
            self.release()


class Slots:
    """A semaphore whose holders lose their slot while they make no progress, and carry on."""

    def __init__(self, stalled_after_s: float, size: int = MAX_PARALLEL) -> None:
        self._free = asyncio.Semaphore(size)
        self._stalled_after_s = stalled_after_s

    @classmethod
    def within(cls, deadline_s: float, requests: int, size: int = MAX_PARALLEL) -> "Slots":
        """For requests that share a deadline."""
        return cls(_SHARE_IN_QUEUE * deadline_s / max(1, ceil(requests / size)), size)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Slot]:
        await self._free.acquire()
        slot = Slot(self._free, self._stalled_after_s)
        try:
            yield slot
        finally:
            slot.release()
