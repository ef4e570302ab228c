"""Monitors the accuracy of models in use, and retrains when it falls (TS 23.288 clause 6.2E)."""

from statistics import fmean

from pydantic import Field
from tenacity import stop_after_delay

from nwdaf_ml.task import Metric
from nwdaf_sbi.clock import steady_time
from nwdaf_sbi.http.client import Access, PeerError
from nwdaf_sbi.http.idempotency import derived_secret
from nwdaf_sbi.http.problem import Problem, subscription_not_found
from nwdaf_sbi.http.retries import with_retries
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.discovery import Discovery
from nwdaf_sbi.outgoing_subscriptions import OutgoingSubscription, subscribe
from nwdaf_sbi.subscriptions import Subscriber, Subscription, Subscriptions
from nwdaf_sbi.types.monitor import (
    MONITOR,
    MLModelAccuracyInfo,
    MLModelMonitorNotify,
    MLModelMonitorReg,
    MLModelMonitorSub,
)
from nwdaf_sbi.types.provision import ReportingInformation
from nwdaf_sbi.types.vendor import ExactAccuracy
from nwdaf_server.core.round import Score
from nwdaf_server.core.state import ProcessState
from nwdaf_server.settings import Retraining
from nwdaf_server.training.manager import ProcessManager
from nwdaf_server.training.store import Degradation, ProcessSpec

CALLBACK_PATH = "/callbacks/accuracy"

_PERCENT = Metric("accuracy")


class ModelUse(Subscription):
    """An AnLF's registration, kept under the secret of the callback that takes its reports."""

    registration: MLModelMonitorReg
    monitor_url: str | None = None
    access: Access | None = None
    recent: list[float] = Field(default_factory=list)
    last_report: str | None = None


class Monitoring:
    """Subscribes to the accuracy reports of a model's users, and triggers retraining."""

    def __init__(self, nf: NetworkFunction, rules: Retraining, processes: ProcessManager) -> None:
        self._nf = nf
        self._rules = rules
        self._processes = processes
        self._discovery = Discovery(nf)
        self._uses = Subscriptions(nf, "model-use", ModelUse)
        nf.background(self._resume)

    def register(self, key: str, registration: MLModelMonitorReg, subscriber: Subscriber) -> None:
        if subscriber.nf_id and registration.consumerId not in (None, subscriber.nf_id):
            raise Problem(403, None, "an NF can register only its own use of a model")
        self._uses.check_room()
        secret = derived_secret(key)
        if self._uses.get(secret) is None:
            self._save(secret, ModelUse(subscriber=subscriber, registration=registration))
            self._nf.spawn(self._start_monitoring(secret))

    def deregister(self, key: str, subscriber: Subscriber) -> None:
        secret = derived_secret(key)
        use = self._uses.owned(secret, subscriber)
        with self._nf.store.transaction() as transaction:
            self._uses.delete(transaction, secret)
            if use.monitor_url:
                monitor = OutgoingSubscription(url=use.monitor_url, access=use.access)
                monitor.queue_unsubscribe(transaction, f"monitor/{secret}")

    def on_report(self, secret: str, report: MLModelMonitorNotify) -> None:
        use = self._uses.get(secret)
        if use is None:
            raise subscription_not_found()
        for info in report.modelAccuInfos or ():
            repeated = info.monitorInterval and info.model_dump_json() == use.last_report
            if info.modelId == use.registration.modelId and not repeated:
                use.last_report = info.model_dump_json()
                self._check_accuracy(use, info)
                self._save(secret, use)

    def _check_accuracy(self, use: ModelUse, info: MLModelAccuracyInfo) -> None:
        found = self._process_that_delivered(info.modelId)
        if found is None:
            return
        spec, state = found
        assert state.delivered
        measured = self._comparable(spec, state.delivered.score, info)
        if measured is None:
            return
        metric, value, limit = measured
        use.recent = [*use.recent, value][-self._rules.window :]
        mean, now = fmean(use.recent), steady_time()
        exact = self._nf.vendor.read(info, ExactAccuracy)
        fallback = exact.fallbackValue if exact else None
        too_low = fallback is not None or not metric.reaches(mean, limit)
        degraded = len(use.recent) == self._rules.window and too_low
        self._nf.emit(
            "accuracy_in_use",
            process=spec.ml_corre_id,
            model_id=info.modelId,
            value=value,
            mean=mean,
            threshold=limit,
            fallback=fallback,
            degraded=degraded,
        )
        # The clock may have been set back across a restart.
        has_paused = abs(now - state.retrained_at) >= self._rules.pause_s
        if degraded and state.phase == "idle" and has_paused:
            use.recent = []
            degradation = Degradation(at=max(now, state.retrained_at + 1e-3))
            with self._nf.store.transaction() as transaction:
                self._processes.store.degradations.put(transaction, spec.key, degradation)
            self._processes.wake(spec.key)

    def _comparable(
        self, spec: ProcessSpec, trained: Score, info: MLModelAccuracyInfo
    ) -> tuple[Metric, float, float] | None:
        """The report's value and its limit: exact if the consumer can, else in whole percents."""
        metric, rules = self._processes.planner.task_of(spec).metric, self._rules
        exact = self._nf.vendor.read(info, ExactAccuracy)
        # The threshold is in the metric's unit, which a percentage shares only with a fraction.
        threshold_applies = metric and (exact or metric.is_fraction)
        if metric and exact:
            value, in_training = exact.value, trained.value(metric)
        elif info.mlModelAcc is not None:
            metric, value = _PERCENT, info.mlModelAcc / 100
            in_training = None if trained.percent is None else trained.percent / 100
        else:
            return None
        if rules.threshold is not None and threshold_applies:
            return metric, value, rules.threshold
        if in_training is None:
            return None
        if metric.higher_is_better:
            return metric, value, in_training - rules.margin
        # An error has a unit, so its margin is a share.
        return metric, value, in_training * (1 + rules.margin)

    def _process_that_delivered(self, model_id: int) -> tuple[ProcessSpec, ProcessState] | None:
        store = self._processes.store
        for key, spec in store.specs.all().items():
            state = store.state(key)
            if state.delivered and state.delivered.file.model_id == model_id:
                return spec, state
        return None

    async def _resume(self) -> None:
        for secret, use in self._uses.all().items():
            if use.monitor_url is None:
                self._nf.spawn(self._start_monitoring(secret))

    async def _start_monitoring(self, secret: str) -> None:
        try:
            await self._subscribe(secret)
        except PeerError as error:
            self._nf.emit("monitoring_failed", reason=str(error))

    @with_retries(stop_after_delay(120), longest_wait_s=5)
    async def _subscribe(self, secret: str) -> None:
        """The registration holds no address, so the AnLF is looked up at the NRF."""
        use = self._uses.get(secret)
        if use is None or use.registration.consumerId is None:
            return
        anlf_id, event = use.registration.consumerId, use.registration.mLEvent
        peers = await self._discovery.find("NWDAF", MONITOR, instance_id=anlf_id, fresh=True)
        if not peers:
            raise PeerError(f"the NRF lists no {MONITOR} service for {anlf_id}")
        subscription = MLModelMonitorSub(
            modelIds=[use.registration.modelId],
            notificationUri=f"{self._nf.api_root}{CALLBACK_PATH}/{secret}",
            notifCorrId=str(use.registration.modelId),
            eventReportReq=ReportingInformation(
                notifMethod="PERIODIC", repPeriod=self._rules.report_period_s
            ),
        )
        access = Access(MONITOR, "NWDAF", anlf_id, event)
        monitor, _ = await subscribe(
            self._nf, peers[0].api_root, access, subscription, idempotency_key=secret
        )
        if use := self._uses.get(secret):
            use.monitor_url, use.access = monitor.url, monitor.access
            self._save(secret, use)

    def _save(self, secret: str, use: ModelUse) -> None:
        with self._nf.store.transaction() as transaction:
            self._uses.put(transaction, secret, use)
