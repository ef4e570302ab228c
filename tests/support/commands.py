"""Starts `nwdaf-fl` and follows its output."""

import signal
import subprocess
from contextlib import contextmanager

from benchmarks.harness.runs import (
    COMMAND,
    LINE_TASK,
)

TWO_CLIENTS = {"task": LINE_TASK, "clients": [{"name": "site", "count": 2}]}
ENDLESS = TWO_CLIENTS | {"task": LINE_TASK | {"compute_s": 0.1}, "consumer": {"max_rounds": 9999}}


@contextmanager
def started(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    options = pipes | {"preexec_fn": _default_signals} | options
    with subprocess.Popen([COMMAND, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def _default_signals():
    """Under nohup, or as a background job, the command would inherit that these are ignored."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def read_until(lines, words):
    seen = []
    for line in lines:
        seen.append(line)
        if words in line:
            return "".join(seen)
    raise AssertionError(f"no {words!r} in {seen}")
