"""Subscriptions to Nnwdaf_EventsSubscription (TS 29.520 clause 4.2.2)."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import Field

from fl_consumer.analytics.nf_load import NfLoad
from fl_consumer.analytics.watch import Levels, Watch
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Message
from nwdaf_sbi.subscriptions import Subscriber, Subscription, Subscriptions
from nwdaf_sbi.types.analytics import (
    EVENTS_NOTIFY,
    NF_LOAD,
    SUBSCRIPTION_FEATURES,
    EventNotification,
    EventReporting,
    FailureEventInfo,
    NfLoadReport,
    NnwdafEventsSubscription,
    NnwdafEventsSubscriptionNotification,
)
from nwdaf_sbi.types.common import common_features

# A timer may fire this much early, and must not fire again for the same period.
_EARLY_S = 0.05


class EventsSubscription(Subscription):
    body: NnwdafEventsSubscription
    asked_at: float = Field(default_factory=time.time)
    reports: int = 0
    levels: dict[int, Levels] = Field(default_factory=dict)
    """By the event's place in the body."""
    answered: set[int] = Field(default_factory=set)
    """The events that were to be reported once, and have been."""


@dataclass
class _Active:
    """A stored subscription with its running timers."""

    key: str
    stored: EventsSubscription
    timers: list[asyncio.Task[None]] = field(default_factory=list)

    @cached_property
    def overall(self) -> EventReporting:
        return self.stored.body.evtReq or EventReporting()

    @cached_property
    def watches(self) -> dict[int, Watch]:
        return {
            place: Watch.of(event, self.overall, self.stored.asked_at)
            for place, event in enumerate(self.stored.body.eventSubscriptions)
            if event.event == NF_LOAD
        }

    def has_expired(self, now: float) -> bool:
        return self.overall.monDur is not None and self.overall.monDur.timestamp() <= now

    def is_over(self, now: float) -> bool:
        periods = {place: watch.question.period(now) for place, watch in self.watches.items()}
        passed = {place for place, each in periods.items() if each.predicts and each.end < now}
        return (
            self.stored.answered | passed == self.watches.keys()
            or 0 < (self.overall.maxReportNbr or 0) <= self.stored.reports
            or self.has_expired(now)
        )


class EventSubscriptions:
    """Keeps the subscriptions to analytics, and sends their periodic and threshold reports."""

    def __init__(self, nf: NetworkFunction, load: NfLoad) -> None:
        self._nf = nf
        self._load = load
        self.stored = Subscriptions(nf, "analytics", EventsSubscription, end=self.delete)
        self._active = {key: _Active(key, each) for key, each in self.stored.all().items()}
        nf.background(self._resume)

    def put(
        self, key: str, body: NnwdafEventsSubscription, subscriber: Subscriber
    ) -> NnwdafEventsSubscription:
        """Create or replace a subscription, and return the answer to the subscriber."""
        new = _Active(key, EventsSubscription(subscriber=subscriber, body=body))
        now = new.stored.asked_at
        self._check(new)
        self._forget(key)
        self._active[key] = new
        self._start_timers(new)
        immediate = []
        if new.overall.immRep:
            # The answer reports the current levels, so they must not be notified again.
            self._due(new, now)
            immediate = self._whole_reports(new.watches.values(), now)
            new.stored.reports += bool(immediate)
        self._commit(new, [] if immediate else self._due(new, now), now)
        failed = [
            FailureEventInfo(event=event.event, failureCode="OTHER")
            for event in body.eventSubscriptions
            if event.event != NF_LOAD
        ]
        features = common_features(body.supportedFeatures, SUBSCRIPTION_FEATURES)
        answer = {
            "supportedFeatures": f"{features:X}",
            "eventNotifications": immediate or None,
            "failEventReports": failed or None,
        }
        return body.model_copy(update=answer)

    def delete(self, key: str) -> None:
        self.stored.end(key)
        self._forget(key)

    async def review(self, now: float) -> None:
        """After a new sample or model: report what has become due."""
        for key in list(self._active):
            if active := self._active.get(key):
                before = dict(active.stored.levels)
                due = self._due(active, now)
                if due or active.stored.levels != before or active.is_over(now):
                    self._commit(active, due, now)
            await asyncio.sleep(0)

    def _check(self, new: _Active) -> None:
        if not new.watches:
            why = f"the only Analytics ID of this NWDAF is {NF_LOAD}"
            raise Problem(400, "MANDATORY_IE_INCORRECT", why, {"/eventSubscriptions/0/event": why})
        if new.overall.notifFlag in ("DEACTIVATE", "RETRIEVAL"):
            why = "this NWDAF cannot mute notifications"
            raise Problem(400, "OPTIONAL_IE_INCORRECT", why, {"/evtReq/notifFlag": why})
        if new.has_expired(new.stored.asked_at):
            why = "the monitoring duration has already ended"
            raise Problem(400, "OPTIONAL_IE_INCORRECT", why, {"/evtReq/monDur": why})
        for place, watch in new.watches.items():
            watch.check(f"/eventSubscriptions/{place}")
            # A period that moves with the clock may still get its data.
            if (asked := watch.event.extraReportReq) and asked.offsetPeriod is None:
                self._load.require_statistics(watch.question, new.stored.asked_at)

    def _due(self, active: _Active, now: float) -> list[EventNotification]:
        """The one-time and threshold reports that are due. This marks them as sent."""
        stored, due = active.stored, []
        for place, watch in active.watches.items():
            if watch.method == "PERIODIC" or place in stored.answered:
                continue
            if (answer := self._load.answer(watch.question, now)) is None:
                continue
            if watch.method == "ONE_TIME":
                stored.answered.add(place)
                due.append(_notification(answer.report()))
                continue
            crossed, stored.levels[place] = watch.crossings(answer, stored.levels.get(place, {}))
            if crossed:
                due.append(_notification(answer.report(crossed)))
        return due

    def _whole_reports(self, watches: Iterable[Watch], now: float) -> list[EventNotification]:
        answers = (self._load.answer(watch.question, now) for watch in watches)
        return [_notification(answer.report()) for answer in answers if answer]

    def _commit(self, active: _Active, reports: list[EventNotification], now: float) -> None:
        stored, body = active.stored, active.stored.body
        with self._nf.store.transaction() as transaction:
            if reports and not active.has_expired(now):
                stored.reports += 1
                notification = NnwdafEventsSubscriptionNotification(
                    subscriptionId=active.key,
                    notifCorrId=body.notifCorrId,
                    eventNotifications=reports,
                )
                message = Message(
                    url=body.notificationURI,
                    body=[notification.wire()],
                    callback=EVENTS_NOTIFY,
                    http1=stored.subscriber.http1,
                )
                self.stored.notify(transaction, active.key, message)
            if over := active.is_over(now):
                self.stored.delete(transaction, active.key)
            else:
                self.stored.put(transaction, active.key, stored)
        if over:
            self._forget(active.key)

    async def _resume(self) -> None:
        for active in self._active.values():
            self._start_timers(active)

    def _start_timers(self, active: _Active) -> None:
        active.timers = active.timers or [
            self._nf.spawn(self._report_periodically(active, watch, watch.period_s))
            for watch in active.watches.values()
            if watch.method == "PERIODIC" and watch.period_s
        ]

    async def _report_periodically(self, active: _Active, watch: Watch, period_s: int) -> None:
        while True:
            # In step with the subscription's start, also after a restart.
            elapsed = time.time() - active.stored.asked_at
            await asyncio.sleep((int((elapsed + _EARLY_S) / period_s) + 1) * period_s - elapsed)
            now = time.time()
            self._commit(active, self._whole_reports([watch], now), now)

    def _forget(self, key: str) -> None:
        if active := self._active.pop(key, None):
            for timer in active.timers:
                timer.cancel()


def _notification(report: NfLoadReport) -> EventNotification:
    return EventNotification(event=NF_LOAD, **dict(report))
