"""Runs the installed command while sampling the memory of all its processes."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness.runs import COMMAND, FinishedRun, scenario_file


def memory_of(launcher: psutil.Process) -> tuple[int, int]:
    """PSS divides a shared page among the processes that map it. RSS counts it in each."""
    readings = []
    with suppress(psutil.NoSuchProcess):
        for process in (launcher, *launcher.children(recursive=True)):
            readings.append(process.memory_full_info())
    return sum(each.pss for each in readings), sum(each.rss for each in readings)


def watch(command: list, sample: Callable = memory_of, every_s: float = 0.5, **options) -> list:
    """Return the samples. A command that fails ends the benchmark."""
    samples = []
    with subprocess.Popen(command, **options) as process:
        launcher = psutil.Process(process.pid)
        while process.poll() is None:
            samples.append(sample(launcher))
            with suppress(subprocess.TimeoutExpired):
                process.wait(every_s)
    if process.returncode:
        raise SystemExit(f"{command[1]} ended with status {process.returncode}")
    return samples


def watched_run(scenario, folder: Path, *arguments, **options) -> tuple[FinishedRun, list]:
    command = [COMMAND, "run", scenario_file(scenario, folder), "--out", folder / "run", *arguments]
    samples = watch(command, stdout=subprocess.DEVNULL, **options)
    return FinishedRun(folder / "run", 0, "", ""), samples


def synthetic(clients: int, parameters: int, rounds: int, **server) -> dict:
    return {
        "task": {"name": "synthetic", "parameters": parameters},
        "server": server,
        "consumer": {"max_rounds": rounds},
        "clients": [{"name": "client", "count": clients}],
    }
