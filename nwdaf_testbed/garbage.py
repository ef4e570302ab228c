"""The garbage collector's setting for our own processes."""

import gc


def collect_garbage_less_often() -> None:
    """At Python's threshold of 700 objects, collections take a fifth of the start-up time."""
    gc.set_threshold(20_000)
