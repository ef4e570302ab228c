"""Wires the FL client together."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fastapi import APIRouter, FastAPI

from nwdaf_client.api import sdm, training
from nwdaf_client.consent import Consent
from nwdaf_client.data_version import DataVersion, DataVersions
from nwdaf_client.preparation import Preparation
from nwdaf_client.settings import ClientSettings
from nwdaf_client.subscriptions import TrainingSubscriptions
from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.task_catalog import TaskCatalog
from nwdaf_ml.training.local_trainer import LocalTrainer
from nwdaf_ml.training.own_data import OwnData
from nwdaf_ml.training.trainer import Trainer
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import build_app
from nwdaf_sbi.models import model_files
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.common import Tai
from nwdaf_sbi.types.nrf import FL_CLIENT, MlAnalyticsInfo, MlModelInterInfo
from nwdaf_sbi.types.training import TRAINING

ROUTERS = (training.router, model_files.router, sdm.callbacks)


def create_app(
    settings: ClientSettings,
    host: Host | None = None,
    wrap_trainer: Callable[[Trainer], Trainer] = lambda trainer: trainer,
) -> FastAPI:
    """A client that trains on its own data. It registers once that is loaded."""
    nf = NetworkFunction("NWDAF", settings, host)
    specs = [settings.task, *(other.task for other in settings.other_tasks)]
    catalog = TaskCatalog(specs, settings, main_is_shared=settings.task_is_shared)
    tasks = catalog.tasks
    sources = [(settings.data, settings.share), *((o.data, None) for o in settings.other_tasks)]
    consent = Consent(nf, settings.supis) if settings.supis else None
    data, trainers = {}, {}
    for task, (source, share) in zip(tasks.values(), sources, strict=True):
        own = data[task.analytics_id] = OwnData(
            source,
            ("train", "validation"),
            seed=settings.seed,
            owner=nf.name,
            share=share,
            compute=nf.host.compute,
            emit=nf.emit,
            check_file=consent.check_file if consent else None,
        )
        trainer = LocalTrainer(own, nf.host.compute, consent.usable if consent else None)
        trainers[task.analytics_id] = wrap_trainer(trainer)

    versions = DataVersions(nf.store)

    async def fingerprint_of(analytics_id: str) -> str:
        task, own = tasks[analytics_id], data[analytics_id]
        samples = [await own.samples(task, "train"), await own.samples(task, "validation")]
        code = specs[list(tasks).index(analytics_id)].file
        return await nf.host.compute(fingerprint, samples, settings.seed, task.settings, code)

    async def replace_data(new: dict[str, Any]) -> None:
        analytics_id = catalog.main.analytics_id
        versions.expect_drift(analytics_id)
        await data[analytics_id].replace(catalog.main, new)
        versions.update(analytics_id, await fingerprint_of(analytics_id))

    async def load_data() -> None:
        for analytics_id, task in tasks.items():
            await nf.host.compute(task.check_size)
            if versions.update(analytics_id, await fingerprint_of(analytics_id)):
                await app.state.training.forget(analytics_id)
        nf.mark_ready("data")

    nf.wait_for("data")
    nf.background(load_data)
    app = mount(
        nf, settings, catalog, trainers, lambda process, analytics_id: versions.get(analytics_id)
    )
    app.state.consent = consent
    app.state.replace_data = replace_data
    return app


def mount(
    nf: NetworkFunction,
    settings: ClientSettings,
    catalog: TaskCatalog,
    trainers: Mapping[str, Trainer],
    data_version: DataVersion,
    *,
    fl_capability: str = FL_CLIENT,
    other_routers: Iterable[APIRouter] = (),
) -> FastAPI:
    """Give an NF the client's role, whatever its trainers are."""
    registration = Registration(nf)
    registration.offer(TRAINING, full_version="1.0.5")
    registration.set_load(settings.load)
    entry = MlAnalyticsInfo(
        mlAnalyticsIds=list(trainers),
        flCapabilityType=fl_capability,
        trackingAreaList=[Tai(plmnId=settings.plmn, tac=tac) for tac in settings.tacs] or None,
        snssaiList=settings.snssais or None,
        flTimeInterval=settings.available,
        mlModelInterInfo=MlModelInterInfo(
            vendorList=settings.allowed_vendors or [settings.vendor_id]
        ),
    )
    registration.set_ml_analytics("client", [entry])
    app = build_app(nf, "FL client NWDAF", (*ROUTERS, *other_routers))
    app.state.registration = registration
    preparation = Preparation(nf, settings, catalog, trainers)
    app.state.training = TrainingSubscriptions(nf, settings, preparation, data_version)
    app.state.consent = None
    return app
