"""An FL server that is another's client: it aggregates its own area and answers as one."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import Field

from nwdaf_ml.aggregation import Aggregator
from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.model import Model, encode_model
from nwdaf_ml.task import AnyTask, TrainingJob, add_by_name
from nwdaf_ml.training.trainer import CannotContribute, LocalResult, RoundContext, Scope
from nwdaf_sbi.http.idempotency import derived_secret
from nwdaf_sbi.models.model_files import ModelFiles, StoredFile
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Documents
from nwdaf_sbi.types.common import TimeWindow
from nwdaf_sbi.types.provision import EventFilter
from nwdaf_server.clients.discovery import ClientDirectory
from nwdaf_server.clients.remote import RemoteClients
from nwdaf_server.core.membership import Member, active
from nwdaf_server.core.quorum import accepted_score
from nwdaf_server.core.round import RoundRequest, RoundResult, Score
from nwdaf_server.settings import ClientRules
from nwdaf_server.training import combining
from nwdaf_server.training.migration import VersionedDocument

_COUNTED = "counted/"
# The rest is for aggregating, so that one stalled client does not cost its whole area.
_SHARE_OF_DEADLINE = 0.8


class _Area(VersionedDocument):
    members: dict[str, Member] = Field(default_factory=dict)
    round: int = 1
    mLEventFilter: EventFilter = EventFilter()
    mLTargetPeriod: TimeWindow | None = None


@dataclass
class _Process:
    key: str
    remote_clients: RemoteClients
    files: ModelFiles
    last_model: tuple[Model, StoredFile] | None = None


class AreaTrainer:
    """A `Trainer`. Each exchange from above becomes one below, under the same `roundInd`."""

    def __init__(self, nf: NetworkFunction, rules: ClientRules, tacs: list[str]) -> None:
        self._nf = nf
        self._rules = rules
        self.directory = ClientDirectory(nf, rules.max_load, own_area=tacs)
        self._areas = Documents(nf.store, "area", _Area)
        self._processes: dict[str, _Process] = {}

    def remote_clients(self, ml_corre_id: str) -> RemoteClients | None:
        found = self._processes.get(ml_corre_id)
        return found.remote_clients if found else None

    def knows(self, ml_corre_id: str) -> bool:
        return self._areas.get(ml_corre_id) is not None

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
        members = await self._refresh_clients(self._process(process, task), None)
        return sum(member.samples or 1 for member in active(members).values())

    async def statistics(self, context: RoundContext) -> LocalResult:
        process = self._process(context.process, context.task)
        members = await self._refresh_clients(process, None)
        asked = [key for key, member in active(members).items() if member.knows_extensions]
        round_request = RoundRequest("statistics", context.exchange, 1)
        round_result = await self._ask(context, round_request, members, asked)
        arrays = await asyncio.to_thread(combining.summed_statistics, round_result)
        return _local_result(round_result, arrays=arrays)

    async def train(self, context: RoundContext, model: Model, job: TrainingJob) -> LocalResult:
        process = self._process(context.process, context.task)
        # What counted below is part of this NF's own state, so a round missed above rolls it back.
        members = {
            key: replace(member, last_counted=int(job.state.get(_COUNTED + key, 0)))
            for key, member in (await self._refresh_clients(process, job.round)).items()
        }
        stored = job.state["strategy"].tobytes() if "strategy" in job.state else None
        aggregator = Aggregator(self._rules.strategy, stored)
        names = {member.name: key for key, member in active(members).items()}
        own = aggregator.configure(job.round, model.weights, list(names), self._nf.settings.seed)
        configs = {name: config | dict(job.config) for name, config in own.items()}
        file = await self._file(process, model)
        round_request = RoundRequest(
            "train", context.exchange, job.round, (job.round, job.rounds), file, model, configs
        )
        round_result = await self._ask(
            context, round_request, members, [names[name] for name in configs]
        )
        weights, members = await combining.aggregated(aggregator, round_request, round_result)
        state = {_COUNTED + key: np.array(each.last_counted) for key, each in members.items()}
        state["strategy"] = np.frombuffer(aggregator.state(), np.uint8)
        metrics = combining.mean_metrics(round_result)
        return _local_result(round_result, arrays=weights, metrics=metrics, state=state)

    async def evaluate(self, context: RoundContext, model: Model) -> LocalResult:
        process = self._process(context.process, context.task)
        area, file = self._area(process), await self._file(process, model)
        members, needed = area.members, self._rules.min_clients
        if len(active(members)) < needed:
            members = await self._refresh_clients(process, None)
        round_request = RoundRequest(
            "evaluate", context.exchange, area.round, file=file, model=model
        )
        round_result = await self._ask(context, round_request, members, list(members))
        # Only sums can be passed on, so whole percents make no quorum here.
        sums = combining.reported_sums(round_result)
        answered, missed = len(round_result.results), len(round_result.stats.missed)
        score = accepted_score([Score(clients=tuple(sums))], answered, missed, needed)
        if score is None:
            raise CannotContribute("too few clients of its area scored the model")
        names = list(score.clients)
        self._nf.emit("area_scored", process=process.key, round=area.round, scored_by=names)
        return _local_result(round_result, sums=add_by_name(sums[name] for name in names))

    async def release(self, process: str) -> None:
        if found := self._processes.pop(_key_below(process), None):
            members = active(self._area(found).members)
            with self._nf.store.transaction() as transaction:
                found.remote_clients.release(transaction, members, None)
                self._areas.delete(transaction, found.key)
            found.files.retain([])

    def _process(self, above: str, task: AnyTask) -> _Process:
        key = _key_below(above)
        if key not in self._processes:
            files, area = ModelFiles(self._nf, key), self._areas.get(key) or _Area()
            scope = area.mLEventFilter, area.mLTargetPeriod
            remote_clients = RemoteClients(
                self._nf, self._rules, self.directory, key, task, files, *scope
            )
            self._processes[key] = _Process(key, remote_clients, files)
        return self._processes[key]

    def _area(self, process: _Process) -> _Area:
        return self._areas.get(process.key) or _Area()

    def _save(self, process: _Process, members: dict[str, Member], round: int) -> None:
        with self._nf.store.transaction() as transaction:
            area = self._area(process).model_copy(update={"members": members, "round": round})
            self._areas.put(transaction, process.key, area)

    async def _refresh_clients(self, process: _Process, round: int | None) -> dict[str, Member]:
        area = self._area(process)
        round = round or area.round
        members = await process.remote_clients.refresh_clients(area.members, round, look_again=True)
        self._save(process, members, round)
        if len(active(members)) < self._rules.min_clients:
            raise CannotContribute("its area has too few clients")
        return members

    async def _ask(
        self,
        context: RoundContext,
        round_request: RoundRequest,
        members: dict[str, Member],
        asked: list[str],
    ) -> RoundResult:
        process = self._process(context.process, context.task)
        if context.deadline_s:
            round_request = replace(round_request, within_s=_SHARE_OF_DEADLINE * context.deadline_s)
        round_result = await process.remote_clients.exchange(round_request, members, asked)
        self._save(process, round_result.members, round_request.round)
        if len(round_result.results) < max(1, min(self._rules.min_clients, len(asked))):
            raise CannotContribute("too few clients of its area answered")
        return round_result

    async def _file(self, process: _Process, model: Model) -> StoredFile:
        if process.last_model is None or process.last_model[0] is not model:
            file = await process.files.put(await asyncio.to_thread(encode_model, model))
            process.files.retain([file])
            process.last_model = model, file
        return process.last_model[1]


def _local_result(round_result: RoundResult, **content: Any) -> LocalResult:
    samples = sum(combining.sample_counts(round_result).values())
    return LocalResult(samples, implied_s=round_result.stats.implied_s, **content)


def _key_below(above: str) -> str:
    return "area-" + derived_secret(above)[-16:]
