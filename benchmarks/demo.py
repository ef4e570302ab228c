"""Times `nwdaf-fl demo` with nothing cached: `python -m benchmarks.demo [OPTIONS OF THE DEMO]`.

Memory is the peak, over time, of all its processes together. PSS divides a shared page among the
processes that map it; RSS counts it in each.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from tests.support.runs import COMMAND


def memory_of(launcher: psutil.Process) -> tuple[int, int]:
    readings = []
    with suppress(psutil.NoSuchProcess):
        for process in (launcher, *launcher.children(recursive=True)):
            readings.append(process.memory_full_info())
    return sum(each.pss for each in readings), sum(each.rss for each in readings)


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        start, readings = time.perf_counter(), []
        environment = os.environ | {"NWDAF_FL_CACHE_DIR": cache}
        with subprocess.Popen([COMMAND, "demo", *sys.argv[1:]], env=environment) as demo:
            launcher = psutil.Process(demo.pid)
            while demo.poll() is None:
                readings.append(memory_of(launcher))
                with suppress(subprocess.TimeoutExpired):
                    demo.wait(0.5)
        seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    pss, rss = (max(column) / 1e9 for column in zip(*readings, strict=True))
    print(f"{seconds:.0f} s, {(usage.ru_utime + usage.ru_stime) / seconds:.2f} cores busy")
    print(f"peak memory {pss:.2f} GB PSS, {rss:.2f} GB RSS")
    sys.exit(demo.returncode)


if __name__ == "__main__":
    main()
