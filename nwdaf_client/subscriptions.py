"""Subscriptions to Nnwdaf_MLModelTraining (TS 29.520)."""

import asyncio
from contextlib import suppress

import json_merge_patch

from nwdaf_client.data_version import DataVersion
from nwdaf_client.local_training.round import LocalRounds, files_of
from nwdaf_client.local_training.runner import SubscriptionRunner, reason_to_tell
from nwdaf_client.preparation import Preparation, requirements_not_met
from nwdaf_client.privacy.agreement import check_agreed_privacy
from nwdaf_client.settings import ClientOptions
from nwdaf_client.state import TrainingSubscription
from nwdaf_ml.task import AnyTask
from nwdaf_ml.training.trainer import CannotContribute
from nwdaf_sbi.http.client import PeerError
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.models.model_files import DownloadRefused
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.security.vendor_list import VendorList
from nwdaf_sbi.subscriptions import Subscriber, Subscriptions
from nwdaf_sbi.types import vendor
from nwdaf_sbi.types.training import (
    FailureEventInfoForMLModelTrain,
    NwdafMLModelTrainSubsc,
    NwdafMLModelTrainSubscPatch,
)

_NOT_PATCHABLE = {"mLEventSubscs", "mlCorreId", "notifCorreId"}


class TrainingSubscriptions:
    """Creates, changes and ends subscriptions, and starts the work that each one asks for."""

    def __init__(
        self,
        nf: NetworkFunction,
        options: ClientOptions,
        preparation: Preparation,
        data_version: DataVersion,
    ) -> None:
        self._data_version = data_version
        self._nf = nf
        self._options = options
        self._preparation = preparation
        self._vendors = VendorList(nf, options.allowed_vendors)
        self.subscriptions = Subscriptions(
            nf,
            "training",
            TrainingSubscription,
            queue_prefix="server/",
            end=lambda key: nf.spawn(self.delete(key)),
        )
        self._runners: dict[str, SubscriptionRunner] = {}
        self._leaving = False
        nf.background(self._resume)
        nf.on_stop(self._leave)

    async def put(
        self, key: str, body: NwdafMLModelTrainSubsc, subscriber: Subscriber
    ) -> NwdafMLModelTrainSubsc:
        """Create or replace a subscription. Success means that the client takes part."""
        self._vendors.check(subscriber.vendor_id)
        new = TrainingSubscription(subscriber=subscriber, body=body)
        task = self._preparation.agreed_task(body)
        self._check_room(key)
        samples = await self._check(key, new, task)
        self._check_room(key)
        self._apply(key, self.subscriptions.get(key), new, task, asked_again=True)
        trained = self._preparation.trainable_event(body)
        failed = [
            FailureEventInfoForMLModelTrain(
                mLTrainEvent=event.mLEvent, failureCodeTrain="UNAVAILABLE_ML_MODEL_TRAIN"
            )
            for index, event in enumerate(body.mLEventSubscs)
            if index != trained
        ]
        response = self._response(new).model_copy(update={"failEventReports": failed or None})
        features = self._preparation.agreed_features(body)
        participation = vendor.Participation(
            numSamples=None if vendor.UPDATES_ONLY in features else samples,
            features=features or None,
            dataVersion=self._data_version(key, task.analytics_id),
        )
        return self._nf.vendor.attach(response, participation)

    async def patch(
        self, key: str, patch: NwdafMLModelTrainSubscPatch, subscriber: Subscriber
    ) -> NwdafMLModelTrainSubsc | None:
        """Return a body only if there is something to tell."""
        old = self.subscriptions.owned(key, subscriber)
        changes = patch.model_dump(mode="json", exclude_none=True, exclude=_NOT_PATCHABLE)
        merged = json_merge_patch.merge(old.body.wire(), changes)
        if self._nf.vendor.name in changes:
            # Replaced whole, so that one round's configuration does not carry over to the next.
            merged[self._nf.vendor.name] = changes[self._nf.vendor.name]
        body = NwdafMLModelTrainSubsc.model_validate(merged)
        new = TrainingSubscription(subscriber=old.subscriber, body=body)
        task = self._runner(key, old).rounds.task
        if patch.mLPreFlag or patch.mLModelTrainInfos:
            await self._check(key, new, task)
            old = self.subscriptions.owned(key, subscriber)
        self._apply(key, old, new, task, asked_again=patch.roundInd is not None)
        response = self._response(new)
        return response if response.immReport else None

    async def delete(self, key: str) -> None:
        runner = self._runners.pop(key, None)
        if runner:
            runner.abandon()
        self.subscriptions.end(key)
        files_of(self._nf, key).retain([])
        if runner:
            await runner.rounds.trainer.release(key)

    async def forget(self, analytics_id: str) -> None:
        """Drop the trainings that began on other data. Their servers then prepare it again."""
        for key, subscription in self.subscriptions.all().items():
            if any(event.mLEvent == analytics_id for event in subscription.body.mLEventSubscs):
                await self.delete(key)

    def _check_room(self, key: str) -> None:
        if key not in self._runners and len(self.subscriptions) >= min(
            self._options.max_processes, self._nf.settings.limits.subscriptions
        ):
            raise Problem(403, "OVERLOAD", "it takes part in too many trainings already")

    async def _check(self, key: str, new: TrainingSubscription, task: AnyTask) -> int:
        samples = await self._preparation.check(key, new.body, task)
        rounds = self._rounds(key, task)
        if new.body.mLPreFlag and (announced := rounds.announced_model(new)):
            try:
                await rounds.global_model(new, announced.location)
            except (CannotContribute, DownloadRefused, PeerError) as error:
                unmet = {"/mLModelInfos": f"it cannot use the model: {reason_to_tell(error)}"}
                raise requirements_not_met(unmet) from error
        return samples

    def _apply(
        self,
        key: str,
        old: TrainingSubscription | None,
        new: TrainingSubscription,
        task: AnyTask,
        *,
        asked_again: bool,
    ) -> None:
        """Store the changed subscription, and start, continue or stop the work that it asks for."""
        if self._leaving:
            raise Problem(403, "NOT_AVAILABLE_FOR_FL_PROCESS_ANYMORE", "it is shutting down")
        round_request = self._nf.vendor.read(new.body, vendor.RoundRequestExtension)
        if new.wants_work:
            check_agreed_privacy(self._preparation.agreed_features(new.body), round_request)
        new.secure_step = (
            round_request.secure.id if round_request and round_request.secure else None
        )
        runner = self._runners.get(key)
        same_task = runner is None or runner.rounds.task.settings == task.settings
        same_request = old is not None and same_task and old.request == new.request
        if old and round_request and not new.body.mLPreFlag:
            if (new.body.roundInd or 0) < (old.body.roundInd or 0):
                raise Problem(403, "MODIFICATION_NOT_ALLOWED", "that round is over")
        elif runner and runner.busy and new.wants_work and not same_request:
            raise Problem(
                403, "ML_TRAINING_NOT_COMPLETE", "the last request is still being trained"
            )
        if old and same_task:
            new.states, new.result_file = old.states, old.result_file
            new.result = old.result if same_request else None
        if runner and not (same_request and new.wants_work):
            runner.abandon()
        if not same_task:
            del self._runners[key]
        immediate = new.body.eventReq and new.body.eventReq.immRep
        with self._nf.store.transaction() as transaction:
            self.subscriptions.put(transaction, key, new)
            if not same_request:
                self.subscriptions.drop_notifications(transaction, key)
            if new.wants_work and new.result and asked_again and not immediate:
                self.subscriptions.notify(transaction, key, new.message(new.result))
        runner = self._runner(key, new)
        if new.wants_work and new.result is None:
            runner.work_on(new)

    def _response(self, subscription: TrainingSubscription) -> NwdafMLModelTrainSubsc:
        body = subscription.body
        ready = subscription.result if body.eventReq and body.eventReq.immRep else None
        return body.model_copy(update={"suppFeats": "0", "immReport": ready})

    def _runner(self, key: str, subscription: TrainingSubscription) -> SubscriptionRunner:
        if key not in self._runners:
            rounds = self._rounds(key, self._preparation.agreed_task(subscription.body))
            self._runners[key] = SubscriptionRunner(self._nf, key, self.subscriptions, rounds)
        return self._runners[key]

    def _rounds(self, key: str, task: AnyTask) -> LocalRounds:
        trainer = self._preparation.trainers[task.analytics_id]
        return LocalRounds(self._nf, self._options, key, task, trainer)

    async def _resume(self) -> None:
        for key, subscription in self.subscriptions.all().items():
            if await files_of(self._nf, key).damage(
                [subscription.result_file, *subscription.states.values()]
            ):
                await self.delete(key)  # Its server then prepares it again.
        for key, subscription in self.subscriptions.all().items():
            try:
                runner = self._runner(key, subscription)
            except Problem:
                await self.delete(key)  # The settings have changed, and no longer allow it.
                continue
            if subscription.wants_work and subscription.result is None:
                runner.work_on(subscription)

    async def _leave(self) -> None:
        """Tell each server that this client leaves. It is not queued, so a restart drops it."""

        async def tell(subscription: TrainingSubscription) -> None:
            notif = subscription.notif()
            notif.termTrainReq = "NOT_AVAILABLE_ML_TRAIN"
            message = subscription.message(notif)
            headers = {"3gpp-Sbi-Callback": message.callback or ""}
            with suppress(PeerError):
                await self._nf.client.call(
                    "POST", message.url, notif, headers=headers, http1=message.http1, timeout_s=1
                )

        self._leaving = True
        leaving = self.subscriptions.all()
        await asyncio.gather(*map(tell, leaving.values()))
        for key in leaving:
            await self.delete(key)
