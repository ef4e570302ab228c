"""All the training processes of one MTLF."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nwdaf_ml.errors import InputError
from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.task import AnyTask
from nwdaf_ml.task_catalog import TaskCatalog, adjusted
from nwdaf_ml.training.local_trainer import LocalTrainer
from nwdaf_ml.training.own_data import OwnData
from nwdaf_sbi.http.problem import check_room
from nwdaf_sbi.models.model_files import ModelFiles
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Transaction
from nwdaf_sbi.telemetry.logs import current_ml_corre_id
from nwdaf_sbi.types.common import TimeWindow
from nwdaf_sbi.types.provision import EventFilter
from nwdaf_sbi.types.training import NwdafMLModelTrainNotif
from nwdaf_server.clients.discovery import ClientDirectory
from nwdaf_server.clients.local import LocalClient
from nwdaf_server.clients.remote import RemoteClients
from nwdaf_server.core.events import Started
from nwdaf_server.core.round import Clients
from nwdaf_server.core.state import ProcessState, ScoredModel
from nwdaf_server.core.stored_model import on_started
from nwdaf_server.privacy.stored_budget import StoredBudget
from nwdaf_server.provision.decision import Decision, decide
from nwdaf_server.settings import ServerSettings
from nwdaf_server.training.given_model import store_given_model
from nwdaf_server.training.origin import settings_fingerprint
from nwdaf_server.training.phases import RoundGate
from nwdaf_server.training.runner import ProcessRunner
from nwdaf_server.training.store import ProcessSpec, ProcessStore, ProcessSubscription

_LOCAL_CONFIGURATION = "local-configuration"


class ProcessManager:
    def __init__(
        self, nf: NetworkFunction, settings: ServerSettings, gate: RoundGate | None
    ) -> None:
        self._nf = nf
        self._settings = settings
        self._gate = gate
        specs = [settings.task, *settings.other_tasks]
        self._catalog = TaskCatalog(specs, settings, main_is_shared=settings.task_is_shared)
        self.tasks = self._catalog.tasks
        self._main_task = self._catalog.main
        self.store = ProcessStore(nf.store)
        has_clients = settings.fl_server or settings.trained_by
        self.directory = ClientDirectory(nf, settings.max_load) if has_clients else None
        self._data = OwnData(
            settings.data or {},
            ("train", "validation"),
            seed=settings.seed,
            owner=nf.name,
            share=None,
            compute=nf.host.compute,
            emit=nf.emit,
        )
        self.runners: dict[str, ProcessRunner] = {}
        """Of the processes that this replica owns."""
        self._running: dict[str, tuple[ProcessSpec, asyncio.Task[None]]] = {}
        """Of all processes: each task runs its process, or stands by for it."""
        self._fingerprints = {
            task.analytics_id: settings_fingerprint(settings, task, index)
            for index, task in enumerate(self.tasks.values())
        }
        self._data_fingerprint: str | None = None
        self._given: dict[str, ScoredModel] = {}
        """By the key of the process that starts from it."""
        self._broken: asyncio.Queue[BaseException] = asyncio.Queue()
        self.on_change: Callable[[], None] = lambda: None
        nf.wait_for("stored processes")
        nf.background(self._run)
        nf.replicas.listen("training", self._on_notification)
        nf.replicas.listen("wake", lambda key: self._follow(key, self.store.specs.get(key)))

    async def agreed_task(
        self, analytics_id: str, wanted: Mapping[str, Any], *, under_way: bool = False
    ) -> AnyTask:
        """The task with a consumer's settings, if the operator allows them and their size."""
        task = self._catalog.agreed(analytics_id, wanted, under_way=under_way)
        if task is not self.tasks[analytics_id]:
            await self._nf.host.compute(task.check_size)
        return task

    def specify(
        self, task: AnyTask, event_filter: EventFilter, period: TimeWindow | None
    ) -> ProcessSpec:
        """Describe the process that would serve a request, and decide how it would train."""
        spec = ProcessSpec(
            analytics_id=task.analytics_id,
            event_filter=event_filter,
            period=period,
            task_settings=task.settings.model_dump(mode="json"),
            decision=self._decide(task, event_filter),
        )
        stored = self.store.specs.get(spec.key)
        return stored.model_copy(update={"decision": spec.decision}) if stored else spec

    def state_of(self, spec: ProcessSpec) -> ProcessState:
        """As it is under the present settings, even if its runner has not started yet."""
        return on_started(self.store.state(spec.key), self._started(spec))[0]

    def make_room(self, specs: list[ProcessSpec]) -> None:
        """Forget finished processes that nobody follows, as far as new ones need their place."""
        known, wanted = self.store.specs.all(), {spec.key for spec in specs}
        limit = self._settings.max_processes
        for key in list(known):
            if len(known.keys() | wanted) <= limit:
                return
            unused = key not in wanted and not len(self.store.subscriptions(key))
            if unused and self.store.state(key).phase == "idle":
                self._forget(known.pop(key))
        check_room(len(known.keys() | wanted) - 1, limit, "training processes")

    def add(
        self,
        transaction: Transaction,
        spec: ProcessSpec,
        subscriber: str,
        subscription: ProcessSubscription,
    ) -> None:
        """Write a wish down. Call `wake` once the transaction is committed."""
        # Another replica may just have begun the same process, under its own correlation ID.
        if self.store.specs.get(spec.key) is None:
            self.store.specs.put(transaction, spec.key, spec)
        self.store.subscriptions(spec.key).put(transaction, subscriber, subscription)

    def wake(self, key: str) -> None:
        self._nf.replicas.hint("wake", key)

    def doing_fl(self) -> set[str]:
        """The Analytics IDs for which any replica is federating."""
        return {
            spec.analytics_id
            for key, (spec, _) in self._running.items()
            if spec.decision.mode == "federate"
            and (self.runners[key].state if key in self.runners else self.store.state(key)).phase
            != "idle"
        }

    def task_of(self, spec: ProcessSpec) -> AnyTask:
        return adjusted(self.tasks[spec.analytics_id], spec.task_settings)

    def remote_clients(self, ml_corre_id: str) -> RemoteClients | None:
        for runner in self.runners.values():
            if runner.spec.ml_corre_id == ml_corre_id and isinstance(runner.clients, RemoteClients):
                return runner.clients
        return None

    def knows(self, ml_corre_id: str) -> bool:
        """Whether some replica runs this process, or is about to."""
        specs = self.store.specs.all().values()
        return any(spec.ml_corre_id == ml_corre_id for spec in specs)

    def _on_notification(self, process: str, client: str, wire: object, size: int) -> None:
        """Another replica took it. Without an owner it is lost, and the next one asks again."""
        if remote_clients := self.remote_clients(process):
            remote_clients.on_notification(
                client, NwdafMLModelTrainNotif.model_validate(wire), size
            )

    async def _run(self) -> None:
        states = self.store.states.all().values()
        StoredBudget(self._nf.store).migrate(stored.state.privacy_loss for stored in states)
        for task in self.tasks.values():
            await self._nf.host.compute(task.check_size)
        settings, task = self._settings, self._main_task
        if settings.data is not None:
            train = await self._data.samples(task, "train")
            validation = await self._data.samples(task, "validation")
            self._data_fingerprint = await self._nf.host.compute(fingerprint, train, validation)
        spec = self.specify(task, EventFilter(), None)
        if settings.autostart and spec.decision.mode == "delegate":
            raise InputError("`autostart` needs an MTLF that can train: this one would delegate")
        if settings.model:
            self._given[spec.key] = await store_given_model(self._nf, settings.model, task)
        with self._nf.store.transaction() as transaction:
            # An earlier start may have asked for another model.
            for key in self.store.specs.all():
                self.store.subscriptions(key).delete(transaction, _LOCAL_CONFIGURATION)
            if settings.autostart:
                self.add(transaction, spec, _LOCAL_CONFIGURATION, ProcessSubscription())
            elif settings.model and self.store.specs.get(spec.key) is None:
                self.store.specs.put(transaction, spec.key, spec)
        self._follow_all()
        self._nf.replicas.on_tick.append(self._follow_all)
        self._nf.mark_ready("stored processes")
        raise await self._broken.get()

    def _follow_all(self) -> None:
        specs = self.store.specs.all()
        for key in specs.keys() | self._running.keys():
            self._follow(key, specs.get(key))
        self.on_change()

    def _follow(self, key: str, spec: ProcessSpec | None) -> None:
        """Start, wake or drop a process, by what the ledger has under its key."""
        known = self._running.get(key)
        if known and known[0].ml_corre_id != (spec and spec.ml_corre_id):
            self.runners.pop(key, None)
            self._running.pop(key)[1].cancel()
        if key in self.runners:
            self.runners[key].wake()
        elif spec and key not in self._running and (spec := self._runnable(spec)):
            own = partial(self._own, spec)
            running = self._nf.spawn(self._nf.replicas.alone(f"process/{spec.ml_corre_id}", own))
            running.add_done_callback(self._on_runner_end)
            self._running[key] = spec, running

    def _decide(self, task: AnyTask, event_filter: EventFilter) -> Decision:
        has_data = self._settings.data is not None and type(task) is type(self._main_task)
        return decide(self._settings, task.analytics_id, event_filter, has_data=has_data)

    def _runnable(self, spec: ProcessSpec) -> ProcessSpec | None:
        """A stored process with its decision made again, unless the settings now rule it out."""
        if spec.analytics_id not in self.tasks:
            return None
        decision = self._decide(self.tasks[spec.analytics_id], spec.event_filter)
        if decision.mode == "delegate":
            return None
        return spec.model_copy(update={"decision": decision})

    def _started(self, spec: ProcessSpec) -> Started:
        mode, given = spec.decision.mode, self._given.get(spec.key)
        data = self._data_fingerprint if mode == "local" else None
        own = self._fingerprints[spec.analytics_id]
        return Started(fingerprint(own, mode, data, given and given.file.blake3), given)

    async def _stored_task(self, spec: ProcessSpec) -> tuple[AnyTask, str | None]:
        """The request may be from before today's settings. Then: the own task, and why."""
        try:
            task = await self.agreed_task(spec.analytics_id, spec.task_settings, under_way=True)
        except InputError as error:
            return self.tasks[spec.analytics_id], f"the request is no longer allowed: {error}"
        return task, None

    async def _own(self, spec: ProcessSpec) -> None:
        current_ml_corre_id.set(spec.ml_corre_id)
        task, refusal = await self._stored_task(spec)
        decision, options = spec.decision, self._settings
        if decision.mode == "local":
            # No update travels.
            options = options.model_copy(update={"compression": None, "secure_aggregation": None})
        runner = self.runners[spec.key] = ProcessRunner(
            self._nf,
            options,
            spec,
            task,
            self._clients(spec, task),
            self._gate,
            lambda: self.on_change(),
            refusal,
        )
        if runner.state == ProcessState() and spec.key not in self._given:
            self._nf.emit(
                "decision",
                process=spec.ml_corre_id,
                analytics_id=spec.analytics_id,
                mode=decision.mode,
                reason=decision.reason,
            )
        try:
            await runner.run(self._started(spec))
        finally:
            if self.runners.get(spec.key) is runner:
                del self.runners[spec.key]

    def _on_runner_end(self, running: asyncio.Task[None]) -> None:
        # A runner that cannot store its state must take the NF down, not leave a process hanging.
        if not running.cancelled() and (error := running.exception()):
            self._broken.put_nowait(error)

    def _clients(self, spec: ProcessSpec, task: AnyTask) -> Clients:
        nf, process = self._nf, spec.ml_corre_id
        files = ModelFiles(nf, process)
        if spec.decision.mode == "local" or self.directory is None:
            return LocalClient(nf, process, task, LocalTrainer(self._data, nf.host.compute), files)
        remote_clients = RemoteClients(
            nf, self._settings, self.directory, process, task, files, spec.event_filter, spec.period
        )
        if spec.decision.mode == "generic" and self._settings.trained_by:
            remote_clients.make_generic(self._settings.trained_by)
        return remote_clients

    def _forget(self, spec: ProcessSpec) -> None:
        with self._nf.store.transaction() as transaction:
            if len(self.store.subscriptions(spec.key)):
                return  # Another replica has just taken a subscription to it.
            for documents in (self.store.specs, self.store.states, self.store.degradations):
                documents.delete(transaction, spec.key)
        self.wake(spec.key)
        ModelFiles(self._nf, spec.ml_corre_id).retain([])
