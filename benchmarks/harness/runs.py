"""Runs the installed command on a scenario, in real processes."""

import json
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
SCENARIOS = ROOT / "scenarios"
COMMAND = str(Path(sys.executable).with_name("nwdaf-fl"))
GATED_TASK_FILE = str(Path(__file__).with_name("gated_task.py"))
LINE_TASK = {"file": str(SCENARIOS / "line_task.py")}
"""A scenario's `task` that learns, has a score and a baseline, and needs no torch."""


@dataclass
class FinishedRun:
    folder: Path
    status: int
    stdout: str
    stderr: str

    @cached_property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @cached_property
    def trace(self):
        return read_lines(self.folder / "trace.jsonl")

    @property
    def clients_by_round(self):
        return [each["clients"] for each in self.summary["rounds"]]

    def events(self, kind, /, **fields):
        return [
            event
            for event in read_lines(self.folder / "events.jsonl")
            if event["event"] == kind and fields.items() <= event.items()
        ]

    def assert_no_process_is_left(self):
        for event in self.events("process_started"):
            if psutil.pid_exists(event["pid"]):
                assert str(self.folder) not in psutil.Process(event["pid"]).cmdline()


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def scenario_file(scenario, folder):
    """`scenario` is a file, or the keys of one."""
    if isinstance(scenario, Path):
        return scenario
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scenario.json").write_text(json.dumps(scenario))
    return folder / "scenario.json"


def run_scenario(scenario, folder, *options, status=0):
    """Run into `folder`/run, and check the exit status and that nothing is left running.

    With `status=None`, any exit status will do.
    """
    out = folder / "run"
    command = [COMMAND, "run", scenario_file(scenario, folder), "--out", out, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, check=False)
    assert status in (None, done.returncode), done.stdout + done.stderr
    run = FinishedRun(out, done.returncode, done.stdout, done.stderr)
    if (out / "events.jsonl").exists():
        run.assert_no_process_is_left()
        # Whatever a run survives, it does not survive it by swallowing an exception.
        logs = "".join(log.read_text() for log in (out / "logs").iterdir())
        assert status or "Traceback" not in logs, logs[logs.find("Traceback") :][:4000]
    return run
