"""Acts on the processes and the state of a run from outside, while it goes on."""

import resource
import shutil
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness.runs import FinishedRun, run_scenario
from nwdaf_testbed.launcher.event_feed import read_events

_PATIENCE_S = 90


class LiveRun:
    """A target is `nrf`, `server`, or `client` for the one client with a process of its own."""

    def __init__(self, folder: Path, has_ended: Callable[[], bool]) -> None:
        self._folder = folder
        self._has_ended = has_ended

    def await_event(self, kind: str, wanted: Callable[[dict], bool], failure: str) -> dict:
        give_up = time.monotonic() + _PATIENCE_S
        while True:
            is_last_look = self._has_ended() or time.monotonic() > give_up
            with suppress(FileNotFoundError):
                for event in read_events(self._folder):
                    if event["event"] == kind and wanted(event):
                        return event
            assert not is_last_look, failure
            time.sleep(0.02)

    def freeze(self, target: str, seconds: float) -> None:
        _, process = self._process(target)
        process.suspend()
        time.sleep(seconds)
        process.resume()

    def lose_state(self, target: str) -> None:
        """The launcher starts the process again, with an empty database and no files."""
        label, process = self._process(target)
        process.suspend()
        state = self._folder / "state"
        database = list(state.glob(f"{label}.sqlite*"))
        assert database, f"{label} has no database"
        for file in database:
            file.unlink()
        shutil.rmtree(state / label / "models", ignore_errors=True)
        process.kill()

    def fill_disk(self, target: str) -> None:
        """From now on, each write of that process to a file fails."""
        _, process = self._process(target)
        process.rlimit(resource.RLIMIT_FSIZE, (0, 0))

    def interrupt(self) -> None:
        """Like Ctrl-C."""
        with suppress(psutil.NoSuchProcess):
            fork_server = self._process("server")[1].parent()
            fork_server.parent().send_signal(signal.SIGINT)

    def _process(self, target: str) -> tuple[str, psutil.Process]:
        *_, last = (
            event
            for event in read_events(self._folder)
            if event["event"] == "process_started" and event["process"].split("-")[0] == target
        )
        process = psutil.Process(last["pid"])
        if str(self._folder) not in process.cmdline():
            raise psutil.NoSuchProcess(process.pid)
        return last["process"], process


def run_disturbed(scenario: dict, folder: Path, disturb: Callable[[LiveRun], None]) -> FinishedRun:
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_scenario, scenario, folder, status=None)
        live = LiveRun(folder / "run", running.done)
        try:
            disturb(live)
        except AssertionError:
            live.interrupt()
            raise
        return running.result()
