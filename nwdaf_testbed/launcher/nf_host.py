"""A process of a run. It serves the NFs that the launcher names on its standard input.

Each line is a JSON command. The answers are events in the run's record. At the end of the input,
which is also what the launcher's death looks like, it stops its NFs and exits.
"""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import orjson
from fastapi import FastAPI

from nwdaf_sbi.background_tasks import BackgroundTasks
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.serving import serving
from nwdaf_sbi.telemetry.logs import log_to_stderr
from nwdaf_testbed.hosting.nf_process import one_line, run_and_exit, stop_signals
from nwdaf_testbed.hosting.roles import Role, create_app, settings_type
from nwdaf_testbed.launcher.externals import await_external_clients
from nwdaf_testbed.launcher.scored_models import keep_model


class NfHost:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._host = Host(folder)
        for record in (self._host.events, self._host.trace):
            assert record
            record.on_error = partial(_tell_launcher, "fault")
        self._apps: dict[str, FastAPI] = {}
        self._serving: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._faults: dict[str, Any] = {}
        self._go = asyncio.Event()
        self._holds: dict[int, asyncio.Event] = {}
        self._held_server: str | None = None
        self._hold_next = False
        self._tasks = BackgroundTasks()

    async def obey(self, commands: asyncio.StreamReader) -> None:
        while line := await commands.readline():
            command = orjson.loads(line)
            getattr(self, f"_on_{command.pop('do')}")(**command)
            await asyncio.sleep(0)
        for _, stop in self._serving.values():
            stop.set()
        await asyncio.gather(*(task for task, _ in self._serving.values()))

    def _on_names(self, names: dict[str, str]) -> None:
        self._host.names.update(names)

    def _on_start(self, role: Role, settings: dict[str, Any]) -> None:
        stop = asyncio.Event()
        self._serving[settings["name"]] = (
            asyncio.create_task(self._serve(role, settings, stop)),
            stop,
        )

    def _on_leave(self, name: str) -> None:
        self._serving[name][1].set()

    def _on_go(self) -> None:
        self._go.set()

    def _on_hold(self, name: str, rounds: list[int], next_round: bool = False) -> None:
        self._held_server, self._hold_next = name, self._hold_next or next_round
        for round in rounds:
            self._holds.setdefault(round, asyncio.Event())

    def _on_release(self, round: int) -> None:
        if held := self._holds.pop(round, None):
            held.set()

    def _on_stall(self, name: str, seconds: float | None, rounds: int) -> None:
        self._faults[name].stall(seconds, rounds)
        self._record(name, "fault_armed")

    def _on_corrupt(self, name: str, how: str, rounds: int) -> None:
        self._faults[name].corrupt(how, rounds)
        self._record(name, "fault_armed")

    def _on_withdraw_consent(self, name: str, supis: list[str]) -> None:
        async def withdraw() -> None:
            app = self._apps[name]
            app.state.consent.withdraw(supis)
            await app.state.nf.outbox.flush(patience_s=30)
            self._record(name, "consent_withdrawn", users=len(supis))

        self._in_background(name, withdraw())

    def _on_await_externals(self, name: str, own_ids: list[str], count: int) -> None:
        async def wait() -> None:
            await await_external_clients(self._apps[name].state.nf, set(own_ids), count)
            self._record(name, "externals_listed")

        self._in_background(name, wait())

    def _on_drift(self, name: str, data: dict[str, Any]) -> None:
        self._in_background(name, self._apps[name].state.replace_data(data))

    def _on_stop(self, name: str) -> None:
        self._apps[name].state.procedure.stop()

    def _on_preview_baseline(self, name: str) -> None:
        self._apps[name].state.procedure.previews_baseline = True

    def _in_background(self, name: str, work: Any) -> None:
        async def run() -> None:
            try:
                await work
            except Exception as error:
                self._fail(name, error)

        self._tasks.start(run())

    async def _serve(self, role: Role, content: dict[str, Any], stop: asyncio.Event) -> None:
        name = content["name"]
        try:
            settings = settings_type(role).model_validate(content)
            app = self._apps[name] = create_app(
                role, settings, self._host, *self._hooks(role, name)
            )
            if role == "server":
                app.state.nf.on_event.append(partial(self._after_server_event, app))
            async with serving(app, port_is_locked=True):
                nf = app.state.nf
                nf.failure.add_done_callback(lambda _: stop.set())
                await stop.wait()
                if nf.failure.done():
                    self._fail(name, nf.failure.result())
                await nf.outbox.flush()
        except Exception as error:
            self._fail(name, error)

    def _after_server_event(self, app: FastAPI, event: str, fields: dict[str, Any]) -> None:
        # The server stores its state just after the event. The next round's start catches up on a
        # model that a kill in between has left out.
        if event in ("round_finished", "round_started"):
            asyncio.get_running_loop().call_soon(self._keep_scored_models, app)

    def _keep_scored_models(self, app: FastAPI) -> None:
        models = app.state.nf.settings.state_path / "models"
        for runner in app.state.processes.runners.values():
            if (scored := runner.state.scored) and scored.round:
                process = runner.spec.ml_corre_id
                try:
                    keep_model(self._folder, process, scored.round, models / scored.file.name)
                except OSError as error:
                    _tell_launcher("fault", f"cannot keep the model: {error.strerror}")

    def _hooks(self, role: Role, name: str) -> list[Any]:
        if role == "client":
            from nwdaf_testbed.hosting.faults import Faults  # The NRF's process does without numpy.

            return [self._faults.setdefault(name, Faults()).wrap]
        if role == "server":
            return [lambda round: self._gate(name, round)]
        return [self._go.wait] if role == "consumer" else []

    async def _gate(self, name: str, round: int) -> bool:
        waited = not self._go.is_set()
        await self._go.wait()
        if name == self._held_server and self._hold_next:
            self._hold_next = False
            self._holds.setdefault(round, asyncio.Event())
        if name != self._held_server or round not in self._holds:
            return waited
        self._record(name, "round_held", round=round)
        await self._holds[round].wait()
        return True

    def _fail(self, name: str, error: BaseException) -> None:
        logging.getLogger("nwdaf_fl").error("failed", exc_info=error, extra={"nf": name})
        self._record(name, "failed", reason=one_line(error))

    def _record(self, name: str, event: str, **fields: Any) -> None:
        assert self._host.events
        self._host.events.append({"nf": name, "event": event} | fields)


def _tell_launcher(kind: str, text: str) -> None:
    """Through the socket of the commands, which also works on a full disk."""
    with suppress(OSError):
        os.write(sys.stdin.fileno(), f"{kind} {text}\n".encode())


def _leave_signals_to_launcher() -> None:
    """It stops the NFs in an order that lets the consumers take and test their models."""
    for number in stop_signals():
        signal.signal(number, lambda got, _: _tell_launcher("signal", signal.Signals(got).name))
        # A task may start workers of its own, and must be able to end them.
        os.register_at_fork(after_in_child=partial(signal.signal, number, signal.SIG_DFL))


def main(folder: Path) -> NoReturn:
    async def obey() -> int:
        channel = socket.socket(fileno=sys.stdin.fileno())
        commands, _writer = await asyncio.open_unix_connection(sock=channel, limit=1 << 28)
        await NfHost(folder).obey(commands)
        return 0

    log_to_stderr()
    _leave_signals_to_launcher()
    run_and_exit(obey)
