"""Events made by hand. Each strikes as the next round starts, so that a replay can do the same."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nwdaf_ml.errors import InputError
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
    def __init__(self, run: Run, record: RunRecord) -> None:
        """`record` must get each event before this does."""
        self._run = run
        self._record = record
        self.waiting: list[ControlRequest] = []
        self._newcomers: dict[str, tuple[ClientEntry, PlannedNf]] = {}
        run.feed.listeners.append(self._on_event)

    def order(self, order: ControlRequest) -> None:
        run = self._run
        round_comes = self._record.busy and not (run.scenario.server.external or self.lacking)
        if order.action == "stop":
            order.nf = run.scenario.consumer.name
            again = any(each.action == "stop" for each in self.waiting)
            if again or not (round_comes and self._record.consumer):
                run.interrupt()
                return
        else:
            self._check(order)
        self.waiting.append(order)
        if round_comes:
            self._hold_next_round()
        else:
            self._inject(None)

    @property
    def lacking(self) -> int:
        """How many more clients the server needs before it can start another round."""
        scenario, core = self._run.scenario, self._run.core
        running = sum(core.nfs[name].role == "client" for name in core.running)
        external = sum(len(each.names) for each in scenario.clients if each.external)
        return max(0, scenario.server.min_clients - running - external)

    def _check(self, order: ControlRequest) -> None:
        name, core = order.nf, self._run.core
        if not name:
            raise InputError("the client needs a name")
        if not self._record["core_ready"]:
            raise InputError("the NFs are still starting")
        if any(each.nf == name for each in self.waiting):
            raise InputError(f"{name} already has an event waiting for the next round")
        if order.action == "add":
            self._newcomers[name] = self._newcomer(name, order.data)
        elif name not in core.nfs or core.nfs[name].role != "client":
            raise InputError(f"the scenario runs no client named {name}")
        elif (name in core.running) == (order.action == "join"):
            raise InputError(f"{name} is {'already' if name in core.running else 'not'} running")

    def _newcomer(self, name: str, data: str) -> tuple[ClientEntry, PlannedNf]:
        """Checked and planned as the last client of the scenario, which it is in a replay."""
        run = self._run
        content = run.scenario.model_dump(mode="json", by_alias=True)
        entry: dict[str, Any] = {"name": name}
        apply_override(entry, f"data={data.strip() or '{}'}")
        if run.scenario.partition and not entry["data"]:
            raise InputError("the partition is already divided: give the client its own data")
        earlier = (each.model_dump(mode="json") for each, _ in self._newcomers.values())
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
        """Without a held round none is about to start, and the events strike at once."""
        run, record = self._run, self._record
        orders, self.waiting = self.waiting, []
        when: dict[str, Any] = {"at_round": held_round or len(record.rounds) + 1}
        if run.scenario.server.external:
            when = {"at_s": round(time.time() - record["core_ready"][0]["time"], 1)}
        events = [event for order in orders for event in self._events_of(order, when)]
        run.scenario.events += events
        run.save_scenario()
        run.inject(list(self._with_faults_kept(events, when)), now=held_round is None)

    def _events_of(self, order: ControlRequest, when: dict[str, Any]) -> list[EventEntry]:
        run = self._run
        if order.action == "stop":
            return [EventEntry(nf=e.name, action="stop", **when) for e in run.scenario.consumers]
        if order.action == "add":
            entry, planned = self._newcomers.pop(order.nf)
            run.scenario.clients.append(entry)
            run.core.add(planned)
            run.feed.emit("client_added", client=order.nf)
            return [EventEntry(nf=order.nf, action="join", **when)]
        details = order.model_dump(include={"seconds", "rounds"}) if order.action == "stall" else {}
        return [EventEntry(nf=order.nf, action=order.action, **when, **details)]

    def _with_faults_kept(
        self, events: list[EventEntry], when: dict[str, Any]
    ) -> Iterator[EventEntry]:
        """A crash also restarts the clients in the same process, which forget their faults.

        In a replay the victim has a process of its own, so they must get those faults back.
        """
        nfs = self._run.core.nfs
        crashes = [event for event in events if event.action == "crash"]
        hit = {nfs[event.nf].process for event in crashes}
        yield from crashes
        for fault in self._faults_in_store(when):
            if nfs[fault.nf].process in hit and all(fault.nf != each.nf for each in crashes):
                yield fault
        yield from (event for event in events if event.action != "crash")

    def _faults_in_store(self, when: dict[str, Any]) -> Iterator[EventEntry]:
        record, latest = self._record, dict[tuple[str, str], Event]()
        for inject in (each for each in record["strike"] if each["applies"]):
            if inject["action"] in _FAULTS:
                latest[inject["target"], inject["action"]] = inject
            elif inject["action"] in ("crash", "restart"):
                latest = {key: each for key, each in latest.items() if key[0] != inject["target"]}
        for (name, _), inject in latest.items():
            used = sum(
                each["client"] == name and each["kind"] == "train" and each["time"] > inject["time"]
                for each in (*record["client_answered"], *record["client_missed"])
            )
            if (left := inject.get("rounds", 1) - used) > 0:
                kept = {key: inject[key] for key in ("action", "seconds", "how") if key in inject}
                yield EventEntry(nf=name, rounds=left, **kept, **when)
