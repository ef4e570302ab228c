"""Events from the page's buttons. Each waits for the next round, so a replay can repeat it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nwdaf_ml.errors import InputError
from nwdaf_sbi.clock import steady_time
from nwdaf_testbed.config_file import apply_override
from nwdaf_testbed.launcher.commands import HoldRounds
from nwdaf_testbed.launcher.event_feed import Event
from nwdaf_testbed.launcher.plan import PlannedNf, plan
from nwdaf_testbed.launcher.run import Run
from nwdaf_testbed.report.record import RunRecord
from nwdaf_testbed.scenario.loading import scenario_from
from nwdaf_testbed.scenario.schema import ClientEntry, EventEntry

_FAULTS = ("stall", "corrupt")


class ControlRequest(BaseModel):
    """What a button asks for."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    action: Literal["add", "join", "leave", "crash", "stall", "stop"]
    nf: str = Field("", max_length=200)
    data: str = Field("", max_length=10_000, description="add: the client's `data`, as YAML.")
    seconds: float = Field(3, ge=0, le=86_400)
    rounds: int = Field(3, ge=1, le=1_000_000)


class LiveControls:
    """Turns the requests of the page's buttons into events of the run and of its scenario."""

    def __init__(self, run: Run, record: RunRecord) -> None:
        """`record` must get each event before this does."""
        self._run = run
        self._record = record
        self.waiting: list[ControlRequest] = []
        self._added_clients: dict[str, tuple[ClientEntry, PlannedNf]] = {}
        run.feed.listeners.append(self._on_event)

    def submit(self, request: ControlRequest) -> None:
        run = self._run
        can_start_round = not (run.scenario.server.external or self.missing_clients)
        round_follows = self._record.busy and can_start_round
        if request.action == "stop":
            request.nf = run.scenario.consumer.name
            again = any(each.action == "stop" for each in self.waiting)
            if again or not (round_follows and self._record.consumer):
                run.interrupt()
                return
        else:
            self._check(request)
        self.waiting.append(request)
        if round_follows:
            self._hold_next_round()
        else:
            self._inject(None)

    @property
    def missing_clients(self) -> int:
        """How many more clients the server needs before it can start another round."""
        scenario, core = self._run.scenario, self._run.core
        running = sum(core.nfs[name].role == "client" for name in core.running)
        external = sum(len(each.names) for each in scenario.clients if each.external)
        return max(0, scenario.server.min_clients - running - external)

    def _check(self, request: ControlRequest) -> None:
        name, core = request.nf, self._run.core
        if not name:
            raise InputError("the client needs a name")
        if not self._record["core_ready"]:
            raise InputError("the NFs are still starting")
        if any(each.nf == name for each in self.waiting):
            raise InputError(f"{name} already has an event waiting for the next round")
        if request.action == "add":
            self._added_clients[name] = self._plan_client(name, request.data)
        elif name not in core.nfs or core.nfs[name].role != "client":
            raise InputError(f"the scenario runs no client named {name}")
        elif (name in core.running) == (request.action == "join"):
            raise InputError(f"{name} is {'already' if name in core.running else 'not'} running")

    def _plan_client(self, name: str, data: str) -> tuple[ClientEntry, PlannedNf]:
        """Check and plan a new client as the scenario's last one, as a replay will."""
        run = self._run
        content = run.scenario.model_dump(mode="json", by_alias=True)
        entry: dict[str, Any] = {"name": name}
        apply_override(entry, f"data={data.strip() or '{}'}")
        if run.scenario.partition and not entry["data"]:
            raise InputError("the partition is already divided: give the client its own data")
        earlier = (each.model_dump(mode="json") for each, _ in self._added_clients.values())
        content["clients"] += [*earlier, entry]
        scenario = scenario_from(content, Path())
        return scenario.clients[-1], plan(scenario, run.folder, with_consumers=False)[name]

    def _hold_next_round(self) -> None:
        self._run.core.send(HoldRounds(self._run.scenario.server.name, [], next_round=True))

    def _on_event(self, event: Event) -> None:
        if not self.waiting or event["nf"] != self._run.scenario.server.name:
            return
        if event["event"] == "round_held":
            self._inject(event["round"])
        elif event["event"] == "started":
            self._hold_next_round()
        elif event["event"] == "training_finished" and not self._record.consumer:
            self._inject(None)

    def _inject(self, held_round: int | None) -> None:
        """Inject the waiting events in the held round, or at once if no round is about to start."""
        run, record = self._run, self._record
        requests, self.waiting = self.waiting, []
        when: dict[str, Any] = {"at_round": held_round or self._next_round()}
        if run.scenario.server.external:
            when = {"at_s": round(steady_time() - record["core_ready"][0]["time"], 1)}
        events = [event for request in requests for event in self._events_of(request, when)]
        run.scenario.events += events
        run.save_scenario()
        run.inject(list(self._with_faults_kept(events, when)), now=held_round is None)

    def _next_round(self) -> int:
        """The first round without a model. A round is logged as finished only once it is scored."""
        record = self._record
        started = record.busy.get(record.process or "")
        if started is None:
            return len(record.rounds) + 1
        answers = record.of_process("client_answered")
        updates = sum(
            each["kind"] == "train" and each["time"] > started["time"] for each in answers
        )
        needed = min(self._run.scenario.server.min_clients, len(started["clients"]))
        return int(started["round"]) + (updates >= needed)

    def _events_of(self, request: ControlRequest, when: dict[str, Any]) -> list[EventEntry]:
        run = self._run
        if request.action == "stop":
            return [EventEntry(nf=e.name, action="stop", **when) for e in run.scenario.consumers]
        if request.action == "add":
            entry, planned = self._added_clients.pop(request.nf)
            run.scenario.clients.append(entry)
            run.core.add(planned)
            run.feed.emit("client_added", client=request.nf)
            return [EventEntry(nf=request.nf, action="join", **when)]
        keys = {"seconds", "rounds"} if request.action == "stall" else set()
        details = request.model_dump(include=keys)
        return [EventEntry(nf=request.nf, action=request.action, **when, **details)]

    def _with_faults_kept(
        self, events: list[EventEntry], when: dict[str, Any]
    ) -> Iterator[EventEntry]:
        """A crash also restarts the clients in the same process, which forget their faults.

        In a replay the crashed NF has a process of its own. To match it, inject those faults again.
        """
        nfs = self._run.core.nfs
        crashes = [event for event in events if event.action == "crash"]
        crashed_processes = {nfs[event.nf].process for event in crashes}
        yield from crashes
        for fault in self._pending_faults(when):
            restarts = nfs[fault.nf].process in crashed_processes
            if restarts and all(fault.nf != each.nf for each in crashes):
                yield fault
        yield from (event for event in events if event.action != "crash")

    def _pending_faults(self, when: dict[str, Any]) -> Iterator[EventEntry]:
        record = self._record
        latest: dict[tuple[str, str], Event] = {}
        for injected in (each for each in record["strike"] if each["applies"]):
            if injected["action"] in _FAULTS:
                latest[injected["target"], injected["action"]] = injected
            elif injected["action"] in ("crash", "restart"):
                latest = {key: each for key, each in latest.items() if key[0] != injected["target"]}
        for (name, _), injected in latest.items():
            used = sum(
                each["client"] == name
                and each["kind"] == "train"
                and each["time"] > injected["time"]
                for each in (*record["client_answered"], *record["client_missed"])
            )
            if (left := injected.get("rounds", 1) - used) > 0:
                keys = injected.keys() & {"action", "seconds", "how"}
                kept = {key: injected[key] for key in keys}
                yield EventEntry(nf=name, rounds=left, **kept, **when)
