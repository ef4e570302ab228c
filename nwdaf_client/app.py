"""Wires the FL client together."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from fastapi import APIRouter

from nwdaf_client.api import sdm, training
from nwdaf_client.consent import Consent
from nwdaf_client.data_version import DataVersion, DataVersions
from nwdaf_client.preparation import Preparation
from nwdaf_client.profile import advertise
from nwdaf_client.settings import ClientSettings
from nwdaf_client.subscriptions import TrainingSubscriptions
from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.task_catalog import TaskCatalog
from nwdaf_ml.training.local_trainer import LocalTrainer
from nwdaf_ml.training.own_data import OwnData
from nwdaf_ml.training.trainer import Trainer
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.models import model_files
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.nrf import FL_CLIENT

ROUTERS = (training.router, model_files.router, sdm.callbacks)


class FlClientRole(NfApp):
    """An NWDAF that offers Nnwdaf_MLModelTraining, whatever its trainers are."""

    consent: Consent | None = None

    def __init__(
        self,
        nf: NetworkFunction,
        settings: ClientSettings,
        catalog: TaskCatalog,
        trainers: Mapping[str, Trainer],
        data_version: DataVersion,
        *,
        fl_capability: str = FL_CLIENT,
        other_routers: Iterable[APIRouter] = (),
    ) -> None:
        super().__init__(nf, "FL client NWDAF", (*ROUTERS, *other_routers))
        self.registration = Registration(nf)
        advertise(settings, self.registration, list(trainers), fl_capability)
        preparation = Preparation(nf, settings, catalog, trainers)
        self.training = TrainingSubscriptions(nf, settings, preparation, data_version)


class FlClientApp(FlClientRole):
    """An FL client that trains on its own data. It registers once that is loaded."""

    def __init__(
        self,
        settings: ClientSettings,
        host: Host | None = None,
        wrap_trainer: Callable[[Trainer], Trainer] | None = None,
    ) -> None:
        nf = NetworkFunction("NWDAF", settings, host)
        self._seed = settings.seed
        specs = [settings.task, *(other.task for other in settings.other_tasks)]
        self._catalog = TaskCatalog(specs, settings, main_is_shared=settings.task_is_shared)
        # Taken now, because a later edit does not change the code that this process runs.
        codes = [fingerprint(spec.file) for spec in specs]
        self._code = dict(zip(self._catalog.tasks, codes, strict=True))
        self._reloading = asyncio.Lock()
        self.consent = consent = Consent(nf, settings.supis) if settings.supis else None
        sources = [settings.data, *(other.data for other in settings.other_tasks)]
        self._data: dict[str, OwnData] = {}
        trainers: dict[str, Trainer] = {}
        for task, source in zip(self._catalog.tasks.values(), sources, strict=True):
            data = OwnData(
                source,
                ("train", "validation"),
                seed=settings.seed,
                owner=nf.name,
                share=settings.share if task is self._catalog.main else None,
                compute=nf.host.compute,
                emit=nf.emit,
                check_file=consent.check_file if consent else None,
            )
            usable = consent.usable if consent else None
            refresh = partial(self._reload_if_edited, task.analytics_id)
            trainer = LocalTrainer(data, nf.host.compute, usable, refresh)
            self._data[task.analytics_id] = data
            trainers[task.analytics_id] = wrap_trainer(trainer) if wrap_trainer else trainer
        self._versions = DataVersions(nf.store)
        nf.wait_for("data")
        nf.background(self._load_data)
        super().__init__(nf, settings, self._catalog, trainers, self._data_version)

    async def replace_data(self, source: dict[str, Any]) -> None:
        """Give the main task other data, to emulate drift."""
        task = self._catalog.main
        self._versions.expect_drift(task.analytics_id)
        await self._data[task.analytics_id].replace(task, source)
        self._versions.update(task.analytics_id, await self._fingerprint(task.analytics_id))

    async def _load_data(self) -> None:
        for analytics_id, task in self._catalog.tasks.items():
            await self.nf.host.compute(task.check_size)
            if self._versions.update(analytics_id, await self._fingerprint(analytics_id)):
                await self.training.forget(analytics_id)
        self.nf.mark_ready("data")

    async def _reload_if_edited(self, analytics_id: str) -> None:
        data = self._data[analytics_id]
        async with self._reloading:
            if file := await asyncio.to_thread(data.changed_file):
                self.nf.log.info("%s has changed, and is loaded again", file)
                # No training may get the new rows under the old version.
                forget = partial(self.training.forget, analytics_id)
                await data.reload(self._catalog.tasks[analytics_id], before_use=forget)
                self._versions.update(analytics_id, await self._fingerprint(analytics_id))

    def _data_version(self, training_id: str, analytics_id: str) -> str | None:
        return self._versions.get(analytics_id)

    async def _fingerprint(self, analytics_id: str) -> str:
        task, data = self._catalog.tasks[analytics_id], self._data[analytics_id]
        samples = [await data.samples(task, "train"), await data.samples(task, "validation")]
        # The files count too, since other task settings may read other parts of them.
        files, code = list(data.file_digests.values()), self._code[analytics_id]
        parts = (samples, files, self._seed, task.settings, code)
        return await self.nf.host.compute(fingerprint, *parts)
