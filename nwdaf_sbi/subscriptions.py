"""Stored subscriptions of any ML service, each usable only by the NF that made it."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Generic, TypeVar

from fastapi import Request
from pydantic import BaseModel

from nwdaf_sbi.http.problem import Problem, check_room, subscription_not_found
from nwdaf_sbi.http.routing import called_over_http1
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.security.authorization import caller_of
from nwdaf_sbi.storage.store import Documents, Message, Transaction
from nwdaf_sbi.types.common import SbiModel
from nwdaf_sbi.types.provision import NwdafMLModelProvSubsc
from nwdaf_sbi.types.training import NwdafMLModelTrainSubsc


class Subscriber(BaseModel):
    """The NF that made a subscription, and which HTTP version its notifications use."""

    nf_id: str | None = None
    """Known only where tokens are in use."""
    vendor_id: str | None = None
    http1: bool = False

    @classmethod
    def of(cls, request: Request) -> "Subscriber":
        caller = caller_of(request)
        return cls(
            nf_id=caller.nf_id if caller else None,
            vendor_id=caller.vendor_id if caller else None,
            http1=called_over_http1(request),
        )


class Subscription(BaseModel):
    subscriber: Subscriber


def expiry_of(body: NwdafMLModelTrainSubsc | NwdafMLModelProvSubsc, index: int) -> float | None:
    """When the subscription to one of the body's events ends, if the body says so."""
    times = (
        _stated_time(body.mLEventSubscs[index], f"/mLEventSubscs/{index}/expiryTime"),
        _stated_time(body.eventReq, "/eventReq/monDur"),
    )
    return min(filter(None, times), default=None)


def _stated_time(holder: SbiModel | None, pointer: str) -> float | None:
    """Read `expiryTime` or `monDur`, whichever `pointer` ends in. It must lie in the future.

    The wire types do not declare them, because older releases stored any value unchecked.
    """
    value = getattr(holder, pointer.rpartition("/")[2], None)
    if value is None:
        return None
    try:
        moment = datetime.fromisoformat(value.upper())
    except (AttributeError, ValueError):
        moment = None
    if moment and moment.tzinfo and moment.timestamp() > time.time():
        return moment.timestamp()
    why = "it has passed" if moment and moment.tzinfo else "it is no RFC 3339 date and time"
    raise Problem(400, "OPTIONAL_IE_INCORRECT", f"{pointer}: {why}", {pointer: why})


_Kind = TypeVar("_Kind", bound=Subscription)


class Subscriptions(Documents[_Kind], Generic[_Kind]):
    """The subscriptions to one service, each with an outbox queue for its notifications.

    A subscription ends when its callback answers 404. A service that has more to clean up than
    the document and the queue passes its own `end`.
    """

    def __init__(
        self,
        nf: NetworkFunction,
        kind: str,
        model: type[_Kind],
        *,
        queue_prefix: str | None = None,
        end: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__(nf.store, kind, model)
        self._limit = nf.settings.limits.subscriptions
        self._queue_prefix = queue_prefix or f"{kind}/"
        nf.outbox.on_callback_gone(self._queue_prefix, end or self.end)

    def check_room(self) -> None:
        check_room(len(self), self._limit, "subscriptions")

    def owned(self, key: str, subscriber: Subscriber) -> _Kind:
        found = self.get(key)
        if found is None or found.subscriber.nf_id not in (None, subscriber.nf_id):
            raise subscription_not_found()
        return found

    def notify(self, transaction: Transaction, key: str, message: Message) -> None:
        transaction.send(self._queue_prefix + key, message)

    def drop_notifications(self, transaction: Transaction, key: str) -> None:
        transaction.clear_queue(self._queue_prefix + key)

    def remove(self, transaction: Transaction, key: str) -> None:
        """Delete a subscription together with the notifications that still wait."""
        self.drop_notifications(transaction, key)
        self.delete(transaction, key)

    def end(self, key: str) -> None:
        """`remove`, in a transaction of its own."""
        with self._store.transaction() as transaction:
            self.remove(transaction, key)
