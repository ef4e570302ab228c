"""An FL server that is another's client: it aggregates its own area and answers as one."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.model import Model, encode_model
from nwdaf_ml.task import AnyTask, TrainingJob, add_by_name
from nwdaf_ml.training.trainer import CannotContribute, Contribution, Scope, Work
from nwdaf_sbi.http.idempotency import derived_secret
from nwdaf_sbi.models.model_files import ModelFiles, StoredFile
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Documents
from nwdaf_sbi.types.common import TimeWindow
from nwdaf_sbi.types.provision import EventFilter
from nwdaf_server.aggregation import Aggregator, combining
from nwdaf_server.clients.discovery import ClientDirectory
from nwdaf_server.clients.remote import Federation
from nwdaf_server.core.membership import Member, active
from nwdaf_server.core.quorum import accepted_score
from nwdaf_server.core.round import Collected, Order, Score
from nwdaf_server.settings import CohortRules

_COUNTED = "counted/"
# The rest is for aggregating, so that one stalled client does not cost its whole area.
_SHARE_OF_DEADLINE = 0.8


class _Area(BaseModel):
    members: dict[str, Member] = Field(default_factory=dict)
    round: int = 1
    mLEventFilter: EventFilter = EventFilter()
    mLTargetPeriod: TimeWindow | None = None


@dataclass
class _Process:
    key: str
    federation: Federation
    files: ModelFiles
    last_model: tuple[Model, StoredFile] | None = None


class AreaTrainer:
    """A `Trainer`. Each exchange from above becomes one below, under the same `roundInd`."""

    def __init__(self, nf: NetworkFunction, rules: CohortRules, tacs: list[str]) -> None:
        self._nf = nf
        self._rules = rules
        self.directory = ClientDirectory(nf, rules.max_load, own_area=tacs)
        self._areas = Documents(nf.store, "area", _Area)
        self._processes: dict[str, _Process] = {}

    def federation(self, correlation_id: str) -> Federation | None:
        found = self._processes.get(correlation_id)
        return found.federation if found else None

    def knows(self, correlation_id: str) -> bool:
        return self._areas.get(correlation_id) is not None

    def data_version(self, process: str) -> str:
        """Made of its clients' versions, so that a change below shows above."""
        area = self._areas.get(_key_below(process)) or _Area()
        versions = {key: member.data_version for key, member in active(area.members).items()}
        series = fingerprint({key: each.partition(".")[0] for key, each in versions.items()})
        revision = fingerprint(versions, self._rules.strategy, self._nf.settings.seed)
        return f"{series[:16]}.{revision[:16]}"

    async def prepare(self, process: str, task: AnyTask, scope: Scope) -> int:
        if self._areas.get(key := _key_below(process)) is None:
            with self._nf.store.transaction() as transaction:
                self._areas.put(transaction, key, _Area.model_validate(scope))
        members = await self._enlist(self._process(process, task), None)
        return sum(member.samples or 1 for member in active(members).values())

    async def statistics(self, work: Work) -> Contribution:
        process = self._process(work.process, work.task)
        members = await self._enlist(process, None)
        asked = [key for key, member in active(members).items() if member.knows_extensions]
        order = Order("statistics", work.exchange, 1)
        collected = await self._ask(work, order, members, asked)
        arrays = await asyncio.to_thread(combining.summed_statistics, collected)
        return _contribution(collected, arrays=arrays)

    async def train(self, work: Work, model: Model, job: TrainingJob) -> Contribution:
        process = self._process(work.process, work.task)
        # What counted below is part of this NF's own state, so a round missed above rolls it back.
        members = {
            key: replace(member, last_counted=int(job.state.get(_COUNTED + key, 0)))
            for key, member in (await self._enlist(process, job.round)).items()
        }
        stored = job.state["strategy"].tobytes() if "strategy" in job.state else None
        aggregator = Aggregator(self._rules.strategy, stored)
        names = {member.name: key for key, member in active(members).items()}
        own = aggregator.configure(job.round, model.weights, list(names), self._nf.settings.seed)
        configs = {name: config | dict(job.config) for name, config in own.items()}
        file = await self._file(process, model)
        order = Order(
            "train", work.exchange, job.round, (job.round, job.rounds), file, model, configs
        )
        collected = await self._ask(work, order, members, [names[name] for name in configs])
        weights, members = await combining.aggregated(aggregator, order, collected)
        state = {_COUNTED + key: np.array(each.last_counted) for key, each in members.items()}
        state["strategy"] = np.frombuffer(aggregator.state(), np.uint8)
        metrics = combining.mean_metrics(collected)
        return _contribution(collected, arrays=weights, metrics=metrics, state=state)

    async def evaluate(self, work: Work, model: Model) -> Contribution:
        process = self._process(work.process, work.task)
        area, file = self._area(process), await self._file(process, model)
        members, needed = area.members, self._rules.min_clients
        if len(active(members)) < needed:
            members = await self._enlist(process, None)
        order = Order("evaluate", work.exchange, area.round, file=file, model=model)
        collected = await self._ask(work, order, members, list(members))
        # Only sums can be passed on, so whole percents make no quorum here.
        sums = combining.reported_sums(collected)
        answered, missed = len(collected.answers), len(collected.tally.missed)
        score = accepted_score([Score(clients=tuple(sums))], answered, missed, needed)
        if score is None:
            raise CannotContribute("too few clients of its area scored the model")
        names = list(score.clients)
        self._nf.emit("area_scored", process=process.key, round=area.round, scored_by=names)
        return _contribution(collected, sums=add_by_name(sums[name] for name in names))

    async def release(self, process: str) -> None:
        if found := self._processes.pop(_key_below(process), None):
            members = active(self._area(found).members)
            with self._nf.store.transaction() as transaction:
                found.federation.release(transaction, members, None)
                self._areas.delete(transaction, found.key)
            found.files.retain([])

    def _process(self, above: str, task: AnyTask) -> _Process:
        key = _key_below(above)
        if key not in self._processes:
            files, area = ModelFiles(self._nf, key), self._areas.get(key) or _Area()
            scope = area.mLEventFilter, area.mLTargetPeriod
            federation = Federation(self._nf, self._rules, self.directory, key, task, files, *scope)
            self._processes[key] = _Process(key, federation, files)
        return self._processes[key]

    def _area(self, process: _Process) -> _Area:
        return self._areas.get(process.key) or _Area()

    def _save(self, process: _Process, members: dict[str, Member], round: int) -> None:
        with self._nf.store.transaction() as transaction:
            area = self._area(process).model_copy(update={"members": members, "round": round})
            self._areas.put(transaction, process.key, area)

    async def _enlist(self, process: _Process, round: int | None) -> dict[str, Member]:
        area = self._area(process)
        round = round or area.round
        members = await process.federation.enlist(area.members, round, look_again=True)
        self._save(process, members, round)
        if len(active(members)) < self._rules.min_clients:
            raise CannotContribute("its area has too few clients")
        return members

    async def _ask(
        self, work: Work, order: Order, members: dict[str, Member], asked: list[str]
    ) -> Collected:
        process = self._process(work.process, work.task)
        if work.deadline_s:
            order = replace(order, within_s=_SHARE_OF_DEADLINE * work.deadline_s)
        collected = await process.federation.exchange(order, members, asked)
        self._save(process, collected.members, order.round)
        if len(collected.answers) < max(1, min(self._rules.min_clients, len(asked))):
            raise CannotContribute("too few clients of its area answered")
        return collected

    async def _file(self, process: _Process, model: Model) -> StoredFile:
        if process.last_model is None or process.last_model[0] is not model:
            file = await process.files.put(await asyncio.to_thread(encode_model, model))
            process.files.retain([file])
            process.last_model = model, file
        return process.last_model[1]


def _contribution(collected: Collected, **content: Any) -> Contribution:
    samples = sum(combining.sample_counts(collected).values())
    return Contribution(samples, implied_s=collected.tally.implied_s, **content)


def _key_below(above: str) -> str:
    return "area-" + derived_secret(above)[-16:]
