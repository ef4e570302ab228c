"""The clock for records and for durations that outlast a process."""

import time

_EPOCH_OF_MONOTONIC = time.time() - time.monotonic()


def steady_time() -> float:
    """Seconds since 1970, as counted from this process's start. It ignores steps of the wall clock.

    A time that a peer states or reads, such as an expiry, still needs `time.time`.
    """
    return _EPOCH_OF_MONOTONIC + time.monotonic()
