"""An AnLF that takes models from MTLFs. This is also the Python API."""

from hmac import compare_digest
from typing import Any

from fl_consumer.accuracy import AccuracyReports
from fl_consumer.settings import ModelRequest
from fl_consumer.subscription import ModelSubscription, ProvisionError, ReceivedModel
from nwdaf_ml.task import AnyTask
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.registration import Registration
from nwdaf_sbi.types.monitor import MONITOR


class Anlf:
    def __init__(self, nf: NetworkFunction, task: AnyTask) -> None:
        self.nf = nf
        self.task = task
        self.registration = Registration(nf)
        self.registration.offer(MONITOR, full_version="1.0.2")
        self.registration.describe(nwdafInfo={"nwdafCapability": {"mlModelAccuracyChecking": True}})
        self.accuracy = AccuracyReports(nf)
        self.subscriptions: list[ModelSubscription] = []

    def subscription(self, request: ModelRequest) -> ModelSubscription:
        """One that takes notifications already, but is not open yet."""
        self.subscriptions.append(ModelSubscription(self.nf, self.task, request))
        return self.subscriptions[-1]

    async def subscribe(self, **request: Any) -> ModelSubscription:
        """Ask for a model. The keywords are those of `ModelRequest`."""
        subscription = self.subscription(ModelRequest(**request))
        await subscription.open()
        return subscription

    async def report_accuracy(
        self, model: ReceivedModel, metrics: dict[str, float], inferences: int
    ) -> None:
        """Tell the MTLF how a model does in use. It retrains if that stays too low."""
        location, metric = model.progress.model, self.task.metric
        if location is None or metric is None:
            raise ProvisionError(f"task {self.task.name} has no accuracy to report")
        await self.accuracy.start_using(self.task, location)
        value, percent = metrics[metric.name], self.task.percent(metrics)
        self.accuracy.report(self.task, location.modelUniqueId or 0, value, percent, inferences)

    def called_back_at(self, secret: str) -> ModelSubscription | None:
        matches = (
            s for s in self.subscriptions if compare_digest(s.secret.encode(), secret.encode())
        )
        return next(matches, None)

    def close(self) -> None:
        self.accuracy.stop_using(self.task)
        for subscription in self.subscriptions:
            subscription.close()
        self.subscriptions.clear()
