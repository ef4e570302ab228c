"""Limits the requests in flight, without letting frozen peers block the others."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import ceil

MAX_PARALLEL = 32

# The share of its deadline that a request may spend in the queue if all before it are stalled.
_SHARE_IN_QUEUE = 0.1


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
    async def slot(self) -> AsyncIterator[Callable[[], None]]:
        """Yields a function with which the holder reports progress."""
        await self._free.acquire()
        loop = asyncio.get_running_loop()
        is_held = True
        has_progressed = False
        timer: asyncio.TimerHandle

        def report_progress() -> None:
            nonlocal has_progressed
            has_progressed = True

        def check() -> None:
            nonlocal is_held, has_progressed, timer
            if has_progressed:
                has_progressed = False
                timer = loop.call_later(self._stalled_after_s, check)
            else:
                is_held = False
                self._free.release()

        timer = loop.call_later(self._stalled_after_s, check)
        try:
            yield report_progress
        finally:
            timer.cancel()
            if is_held:
                self._free.release()
