"""Times `nwdaf-fl demo` with nothing cached: `python -m benchmarks.demo [OPTIONS OF THE DEMO]`.

Memory is the peak, over time, of all its processes together. PSS divides a shared page among the
processes that map it; RSS counts it in each.
"""

import os
import resource
import sys
import tempfile
import time

from benchmarks.harness.runs import COMMAND
from benchmarks.harness.watched_run import watch


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        start, environment = time.perf_counter(), os.environ | {"NWDAF_FL_CACHE_DIR": cache}
        readings = watch([COMMAND, "demo", *sys.argv[1:]], env=environment)
        seconds = time.perf_counter() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    pss, rss = (max(column) / 1e9 for column in zip(*readings, strict=True))
    print(f"{seconds:.0f} s, {(usage.ru_utime + usage.ru_stime) / seconds:.2f} cores busy")
    print(f"peak memory {pss:.2f} GB PSS, {rss:.2f} GB RSS")


if __name__ == "__main__":
    main()
