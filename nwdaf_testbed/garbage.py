"""The garbage collector's setting for our own processes."""

import gc


def collect_garbage_less_often() -> None:
    """At Python's threshold of 700 objects, collections take a fifth of the start-up time."""
    gc.set_threshold(20_000)


def collect_garbage_as_usual() -> None:
    """For an NF that has started: its few objects in cycles can hold whole models."""
    gc.set_threshold(700)
