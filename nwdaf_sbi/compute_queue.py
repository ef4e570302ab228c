"""How long work waits for the compute thread, which all NFs of a process share."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

_Result = TypeVar("_Result")


@dataclass
class QueueTime:
    """The waiting of one task, over all of its jobs."""

    seconds: float = 0.0
    is_waiting: bool = False


current_queue_time: ContextVar[QueueTime | None] = ContextVar("queue_time", default=None)


def queued(job: Callable[[], _Result]) -> Callable[[], _Result]:
    """Count the time from now until the job starts in the running task's `QueueTime`."""
    queue_time = current_queue_time.get() or QueueTime()
    queued_at = time.monotonic()
    queue_time.is_waiting = True

    def start() -> _Result:
        queue_time.seconds += time.monotonic() - queued_at
        queue_time.is_waiting = False
        return job()

    return start
