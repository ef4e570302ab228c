"""The AnLF's half of Nnwdaf_MLModelMonitor: telling the MTLF how a model does in use."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import Field

from fl_consumer.subscription import ProvisionError
from nwdaf_ml.task import AnyTask
from nwdaf_sbi.http.client import Access, PeerError
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.discovery import Discovery
from nwdaf_sbi.outgoing_subscriptions import OutgoingSubscription, subscribe
from nwdaf_sbi.storage.store import Documents, Message
from nwdaf_sbi.subscriptions import Subscriber, Subscription, Subscriptions
from nwdaf_sbi.types.common import TimeWindow
from nwdaf_sbi.types.monitor import (
    MONITOR,
    MLModelAccuracyInfo,
    MLModelMonitorNotify,
    MLModelMonitorReg,
    MLModelMonitorSub,
)
from nwdaf_sbi.types.provision import ModelLocation
from nwdaf_sbi.types.vendor import ExactAccuracy

_DEFAULT_PERIOD_S = 10
_SUBSCRIPTION_PATIENCE_S = 30


class InUse(NamedTuple):
    """The recent scores of a model in use."""

    metrics: dict[str, float]
    inferences: int
    fallback: float | None = None
    """The score of a non-learned scheme that has beaten it."""


class MonitorSubscription(Subscription):
    body: MLModelMonitorSub
    met: bool = True
    """Whether the last accuracy met `accuThreshold`."""
    since: datetime = Field(default_factory=lambda: datetime.now(UTC))
    inferences: int = 0

    @property
    def period_s(self) -> int | None:
        wanted = self.body.eventReportReq
        return wanted.repPeriod if wanted and wanted.notifMethod == "PERIODIC" else None


class _Registration(OutgoingSubscription):
    model_id: int


class AccuracyReports:
    """Registers a model's use at its MTLF, and reports its accuracy to those who subscribe."""

    def __init__(self, nf: NetworkFunction) -> None:
        self._nf = nf
        self._discovery = Discovery(nf)
        self.subscriptions = Subscriptions(
            nf, "monitor", MonitorSubscription, queue_prefix="accuracy/"
        )
        self._registrations = Documents(nf.store, "model-in-use", _Registration)
        self._subscribed = asyncio.Event()

    def put(self, key: str, body: MLModelMonitorSub, subscriber: Subscriber) -> MLModelMonitorSub:
        with self._nf.store.transaction() as transaction:
            subscription = MonitorSubscription(subscriber=subscriber, body=body)
            self.subscriptions.put(transaction, key, subscription)
        self._subscribed.set()
        return body.model_copy(update={"suppFeat": "0", "immReport": None})

    async def start_using(self, task: AnyTask, model: ModelLocation) -> None:
        """Register this model in place of the last one, and wait until the MTLF subscribes."""
        model_id = model.modelUniqueId
        current = self._registrations.get(task.analytics_id)
        if model_id is None:
            raise ProvisionError("the MTLF gave the model no ID, so it cannot be monitored")
        try:
            if current is None or current.model_id != model_id:
                self.stop_using(task)
                await self._register(task, model, model_id)
            async with asyncio.timeout(_SUBSCRIPTION_PATIENCE_S):
                while not self._subscriptions_to(model_id):
                    self._subscribed.clear()
                    await self._subscribed.wait()
        except (PeerError, TimeoutError) as error:
            cause = str(error) or "the MTLF did not subscribe to its accuracy"
            raise ProvisionError(f"cannot monitor the model: {cause}") from error

    def stop_using(self, task: AnyTask) -> None:
        if current := self._registrations.get(task.analytics_id):
            with self._nf.store.transaction() as transaction:
                self._registrations.delete(transaction, task.analytics_id)
                current.queue_unsubscribe(transaction, f"model-in-use/{task.analytics_id}")

    def period_s(self, model_id: int) -> int:
        """The shortest reporting period that a subscriber has asked for."""
        periods = (each.period_s for each in self._subscriptions_to(model_id).values())
        return min(filter(None, periods), default=_DEFAULT_PERIOD_S)

    def report(
        self,
        task: AnyTask,
        model_id: int,
        exact: ExactAccuracy,
        percent: int | None,
        inferences: int,
    ) -> None:
        assert task.metric
        now = datetime.now(UTC)
        for key, subscription in self._subscriptions_to(model_id).items():
            body, threshold = subscription.body, subscription.body.accuThreshold
            met = None if threshold is None or percent is None else percent >= threshold
            if exact.fallbackValue is not None:
                met = False
            due = subscription.period_s or met is None or met != subscription.met
            subscription.inferences += inferences
            info = MLModelAccuracyInfo(
                modelId=model_id,
                modelMetric=task.metric.name.upper(),
                mlModelAcc=percent,
                inferenceNum=subscription.inferences,
                monitorInterval=TimeWindow(startTime=subscription.since, stopTime=now),
            )
            notify = MLModelMonitorNotify(
                notifCorrId=body.notifCorrId,
                modelAccuInfos=[self._nf.vendor.attach(info, exact)],
                accuMeetInd=met,
            )
            message = Message(
                url=body.notificationUri,
                body=notify.wire(),
                callback="Nnwdaf_MLModelMonitor_myNotification",
                http1=subscription.subscriber.http1,
            )
            with self._nf.store.transaction() as transaction:
                if due:
                    self.subscriptions.notify(transaction, key, message)
                    subscription.met = met is not False
                    subscription.since = now
                    subscription.inferences = 0
                self.subscriptions.put(transaction, key, subscription)

    def _subscriptions_to(self, model_id: int) -> dict[str, MonitorSubscription]:
        everyone = self.subscriptions.all()
        return {key: each for key, each in everyone.items() if model_id in each.body.modelIds}

    async def _register(self, task: AnyTask, model: ModelLocation, model_id: int) -> None:
        nf = self._nf
        peers = await self._discovery.find("NWDAF", MONITOR, fresh=True)
        source = urlsplit(model.mLFileAddr.mLModelUrl or "" if model.mLFileAddr else "")
        mtlfs = [peer for peer in peers if any(i.mlAnalyticsList for i in peer.profile.nwdaf_infos)]
        # The MTLF that serves the model is the one that trained it.
        mtlfs = [peer for peer in peers if urlsplit(peer.api_root).netloc == source.netloc] or mtlfs
        if not mtlfs:
            raise PeerError(f"the NRF lists no MTLF with {MONITOR}")
        access = Access(MONITOR, "NWDAF", mtlfs[0].id, task.analytics_id)
        body = MLModelMonitorReg(modelId=model_id, consumerId=nf.id, mLEvent=task.analytics_id)
        key = nf.callback_secret("model-in-use")
        created, _ = await subscribe(
            nf, mtlfs[0].api_root, access, body, idempotency_key=key, path="v1/registrations"
        )
        with nf.store.transaction() as transaction:
            registration = _Registration(model_id=model_id, url=created.url, access=access)
            self._registrations.put(transaction, task.analytics_id, registration)
