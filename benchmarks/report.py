"""What observing costs: `python -m benchmarks.report PART`, from the repository.

large   writes and opens the report of 1,000 clients and 20 rounds
watch   the demo with its live page open in Chromium, against the demo alone
"""

import argparse
import resource
import subprocess
import tempfile
import time
from contextlib import nullcontext, suppress
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

import orjson
import psutil

from benchmarks.harness.browser import chromium, opened
from benchmarks.harness.runs import COMMAND, LINE_TASK, read_lines, run_scenario

_COPIES = 100


def enlarged_run(folder: Path, out: Path) -> None:
    """A real run of 10 clients, in whose record each client appears a hundred times."""
    scenario = {"task": LINE_TASK, "consumer": {"max_rounds": 20}, "nrf": {"heartbeat_s": 1}}
    run = run_scenario(scenario | {"clients": [{"name": "site", "count": 10}]}, folder)

    def copies(name):
        return [f"{name}.{copy}" for copy in range(_COPIES)] if "site-" in name else [name]

    def enlarged(line):
        for key in ("client", "from", "to", "nf"):
            if "site-" in line.get(key, ""):
                return [line | {key: name} for name in copies(line[key])]
        if "roles" in line:
            line["roles"] = {n: role for old, role in line["roles"].items() for n in copies(old)}
        if "clients" in line:
            line["clients"] = [name for old in line["clients"] for name in copies(old)]
        return [line]

    out.mkdir()
    for name in ("events.jsonl", "trace.jsonl"):
        lines = [enlarged(line) for line in read_lines(run.folder / name)]
        if name == "trace.jsonl":
            # Side by side, the copies of a message would compress far better than real ones.
            lines = zip_longest(*lines)
        with (out / name).open("wb") as file:
            file.writelines(orjson.dumps(each) + b"\n" for group in lines for each in group if each)


def large(folder: Path, options: argparse.Namespace) -> None:
    run = options.run or folder / "large"
    if not run.exists():
        enlarged_run(folder, run)
    with (run / "trace.jsonl").open("rb") as trace:
        print(f"{sum(1 for _ in trace):,} messages, {trace.tell() / 1e6:.0f} MB")
    start, used = time.perf_counter(), children_cpu_s()
    subprocess.run([COMMAND, "report", run], check=True, stdout=subprocess.DEVNULL)
    taken, report = time.perf_counter() - start, (run / "report.html").resolve()
    size = report.stat().st_size / 1e6
    print(f"written in {taken:.1f} s ({children_cpu_s() - used:.1f} CPU s), {size:.0f} MB")
    with chromium() as browser:
        browser.new_page().wait_for_timeout(2000)  # Its own start-up is not the report's.
        for _ in range(2):
            used = browser_cpu_s()
            with opened(browser, report.as_uri()) as page:
                drawn, loaded = page.evaluate("""() => [document.body.dataset.ready / 1000,
                    performance.getEntriesByType("navigation")[0].domComplete / 1000]""")
                used = browser_cpu_s() - used
                print(f"drawn in {drawn:.1f} s, all read in {loaded:.1f} s ({used:.1f} CPU s)")


def watch(folder: Path, options: argparse.Namespace) -> None:
    """Channels must be cached: run the demo once before."""
    seconds = {False: [], True: []}
    with chromium() as browser:
        # In this order, a machine that drifts favours neither.
        for number, watched in enumerate((False, True, True, False)[: 2 * options.pairs]):
            limit = f"consumer.max_rounds={options.rounds}"
            command = [COMMAND, "demo", "--out", folder / str(number), "--set", limit]
            start, used, browsing = time.perf_counter(), children_cpu_s(), browser_cpu_s()
            with subprocess.Popen(
                [*command, *["--watch"] * watched], text=True, stdout=subprocess.PIPE
            ) as demo:
                url = demo.stdout.readline().split()[-1]
                with opened(browser, url) if watched else nullcontext():
                    demo.communicate()
                    taken, browsing = time.perf_counter() - start, browser_cpu_s() - browsing
            assert demo.returncode == 0
            seconds[watched].append(taken)
            print(
                f"{'watched' if watched else 'alone':7} {taken:.1f} s; CPU: "
                f"{children_cpu_s() - used:.1f} s in the run, {browsing:.1f} s in the browser",
                flush=True,
            )
    print(f"watching takes {fmean(seconds[True]) / fmean(seconds[False]) - 1:+.1%}")


def children_cpu_s() -> float:
    """Of those that have ended."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def browser_cpu_s() -> float:
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4]) if "chrom" in process.name() else 0
    return total


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, watch)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--run", type=Path, help="large: a run folder to use, or else to create")
    parser.add_argument("--rounds", type=int, default=40, help="watch: the demo's round limit")
    parser.add_argument("--pairs", type=int, default=2, choices=(1, 2), help="watch: of runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        parts[arguments.part](Path(temporary), arguments)
