"""What observing costs: `python -m benchmarks.report PART`, from the repository.

large   writes and opens the report of a real run of 1,000 clients and 20 rounds
watch   the demo with its live page open in Chromium, against the demo alone
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import psutil

from benchmarks.watched_run import synthetic
from tests.support.browser import chromium, opened
from tests.support.runs import COMMAND, FinishedRun, scenario_file


def seconds_of(*arguments) -> float:
    start = time.perf_counter()
    subprocess.run([COMMAND, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def large(folder: Path, options: argparse.Namespace) -> None:
    run = options.run or folder / "run"
    if not run.exists():
        seconds_of("run", scenario_file(synthetic(1000, 100, 20), folder), "--out", run)
    rounds = FinishedRun(run, 0, "", "").clients_by_round
    print(f"{len(rounds)} rounds of at least {min(map(len, rounds))} clients")
    writing, report = seconds_of("report", run), (run / "report.html").resolve()
    print(f"written in {writing:.1f} s, {report.stat().st_size / 1e6:.0f} MB")
    openings = []
    with chromium() as browser:
        for _ in range(3):
            with opened(browser, report.as_uri()) as page:
                openings.append(page.evaluate("() => performance.now()") / 1000)
    print(f"opened in {median(openings):.1f} s, at worst {max(openings):.1f} s")


def watch(folder: Path, options: argparse.Namespace) -> None:
    """Channels must be cached: run the demo once before."""
    seconds = {False: [], True: []}
    with chromium() as browser:
        # In this order, a machine that drifts favours neither.
        for number, watched in enumerate((False, True, True, False)):
            out = folder / str(number)
            command = ["demo", "--out", out, "--set", f"consumer.max_rounds={options.rounds}"]
            start, browsing = time.perf_counter(), browser_cpu_s()
            with subprocess.Popen(
                [COMMAND, *command, *["--watch"] * watched], text=True, stdout=subprocess.PIPE
            ) as demo:
                if watched:
                    with opened(browser, demo.stdout.readline().split()[-1]):
                        demo.communicate()
                        taken, browsing = time.perf_counter() - start, browser_cpu_s() - browsing
                        print(f"watched {taken:.1f} s, with {browsing:.1f} CPU s in the browser")
                else:
                    demo.communicate()
                    print(f"alone   {(taken := time.perf_counter() - start):.1f} s")
            assert demo.returncode == 0
            seconds[watched].append(taken)
    print(f"watching takes {fmean(seconds[True]) / fmean(seconds[False]) - 1:+.1%}")


def browser_cpu_s() -> float:
    family = psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:2]) for each in family if "chrom" in each.name())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, watch)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--run", type=Path, help="large: keep the run here, or reuse this one")
    parser.add_argument("--rounds", type=int, default=40, help="watch: the demo's round limit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        parts[arguments.part](Path(temporary), arguments)
