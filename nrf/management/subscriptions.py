"""NFStatusSubscribe, NFStatusNotify and NFStatusUnsubscribe (TS 29.510 clause 5.2.2)."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any

import orjson
from jsonpointer import JsonPointerException, resolve_pointer
from pydantic import BaseModel, TypeAdapter, ValidationError

from nrf.auth.access_control import Requester
from nrf.auth.policy import type_is_forbidden
from nrf.management.conditions import read_condition, unwrapped
from nrf.management.instance import Instance
from nrf.management.patching import check_size
from nrf.matching.coverage import Slices, plmn_key
from nrf.matching.criteria import Criteria
from nrf.settings import NrfSettings
from nwdaf_sbi.http.problem import Problem, check_room, subscription_not_found
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.security.secrets import new_secret
from nwdaf_sbi.storage.store import Documents, Message, Transaction
from nwdaf_sbi.types.common import HttpUri, common_features
from nwdaf_sbi.types.nrf import (
    NF_MANAGEMENT,
    SERVICE_MAP_IN_MANAGEMENT,
    STATUS_NOTIFY,
    SubscriptionData,
)

_KIND = "status-subscription"
_WRITE_ONLY = ("requesterFeatures", "completeProfileSubscription")


class StoredSubscription(BaseModel):
    document: dict[str, Any]
    owner: str | None = None
    http1: bool = False


class Subscription:
    """A status subscription, prepared for matching against profiles."""

    def __init__(self, stored: StoredSubscription, home_plmn: str) -> None:
        self.stored = stored
        self.data = data = SubscriptionData.model_validate(stored.document)
        self.id: str = stored.document["subscriptionId"]
        self.expires = datetime.fromisoformat(stored.document["validityTime"]).timestamp()
        self.target_type: str | None = None
        self.criteria = Criteria()
        if data.subscrCond is not None:
            condition, self.criteria = read_condition(data.subscrCond)
            self.target_type = condition.target_type
        self.as_map = bool(common_features(data.requesterFeatures, SERVICE_MAP_IN_MANAGEMENT))
        self.requester = Requester(
            data.reqNfType,
            {plmn_key(plmn) for plmn in data.reqPlmnList or ()} or {home_plmn},
            data.reqNfFqdn,
            Slices(data.reqSnssais) if data.reqSnssais else None,
        )

    def response_body(self) -> dict[str, Any]:
        return {k: v for k, v in self.stored.document.items() if k not in _WRITE_ONLY}

    def wants_change(self, before: bytes, after: bytes) -> bool:
        """Whether a change of a profile is one that the subscriber asked to be notified of."""
        asked = self.data.notifCondition
        if before == after or asked is None:
            return before != after
        old, new = orjson.loads(before), orjson.loads(after)
        if asked.monitoredAttributes:
            return any(_at(old, each) != _at(new, each) for each in asked.monitoredAttributes)
        for pointer in asked.unmonitoredAttributes or ():
            parent, _, name = pointer.rpartition("/")
            for holder in (_at(old, parent), _at(new, parent)):
                if isinstance(holder, dict):
                    holder.pop(name.replace("~1", "/").replace("~0", "~"), None)
        return bool(old != new)


class StatusSubscriptions:
    """The NRF's status subscriptions, and the notifications that they cause."""

    def __init__(self, nf: NetworkFunction, settings: NrfSettings) -> None:
        self._nf = nf
        self._settings = settings
        self._home_plmn = plmn_key(settings.plmn)
        self._stored = Documents(nf.store, _KIND, StoredSubscription)
        self._by_id: dict[str, Subscription] = {}
        nf.store.mirror(_KIND, self._load, self._by_id.keys)
        nf.outbox.on_callback_gone("", self.remove)  # A queue is named by its subscription's ID.

    def get(self, subscription_id: str) -> Subscription:
        found = self._by_id.get(subscription_id)
        if found is None or found.expires <= time.time():
            raise subscription_not_found()
        return found

    def create(self, document: dict[str, Any], owner: str | None, http1: bool) -> Subscription:
        check_room(len(self._by_id), self._settings.limits.subscriptions, "subscriptions")
        document = document | {
            "subscriptionId": new_secret(),
            "nrfSupportedFeatures": f"{SERVICE_MAP_IN_MANAGEMENT:x}",
        }
        if document.get("subscrCond") and not self._settings.strict:
            document["subscrCond"] = unwrapped(document["subscrCond"])
        document["nfStatusNotificationUri"] = self._callback(document["nfStatusNotificationUri"])
        return self._put(StoredSubscription(document=document, owner=owner, http1=http1))

    def renew(self, old: Subscription, document: dict[str, Any]) -> Subscription:
        for name in document.keys() | old.stored.document.keys():
            if name != "validityTime" and document.get(name) != old.stored.document.get(name):
                invalid = {f"/{name}": "only validityTime can be changed"}
                raise Problem(403, "MODIFICATION_NOT_ALLOWED", f"{name} cannot change", invalid)
        SubscriptionData.model_validate(document)
        return self._put(old.stored.model_copy(update={"document": document}), renewal=True)

    def remove(self, subscription_id: str) -> None:
        with self._nf.store.transaction() as transaction:
            self._stored.delete(transaction, subscription_id)
            transaction.clear_queue(subscription_id)
        self._by_id.pop(subscription_id, None)

    async def expire(self, now: float) -> None:
        for ended in [each.id for each in self._by_id.values() if each.expires <= now]:
            self.remove(ended)
            await asyncio.sleep(0)  # Thousands may expire together.

    def any_matches(self, instance: Instance) -> bool:
        return any(each.criteria.met_by(instance) for each in self._by_id.values())

    def notify(self, transaction: Transaction, old: Instance | None, new: Instance | None) -> None:
        """Queue the notifications of a change, in the transaction that makes the change."""
        changed, now = new or old, time.time()
        assert changed
        uri = f"{self._nf.api_root}/{NF_MANAGEMENT}/v1/nf-instances/{changed.id}"
        for subscription in self._by_id.values():
            before, after = self._seen(subscription, old), self._seen(subscription, new)
            shown, data = after or before, subscription.data
            if shown is None or subscription.expires <= now:
                continue
            if before and after and not subscription.wants_change(before, after):
                continue
            event = "NF_PROFILE_CHANGED" if old and new else "NF_REGISTERED"
            body: dict[str, Any] = {"event": event if new else "NF_DEREGISTERED"}
            if data.reqNotifEvents and body["event"] not in data.reqNotifEvents:
                continue
            body["nfInstanceUri"] = uri
            body["subscriptionContext"] = {"subscriptionId": subscription.id}
            if data.subscrCond:
                body["subscriptionContext"]["subscrCond"] = data.subscrCond
            if new:
                body["nfProfile"] = orjson.loads(after or self._last_view(subscription, new, shown))
            if old and new and not (before and after):
                body["conditionEvent"] = "NF_ADDED" if after else "NF_REMOVED"
            message = Message(
                url=data.nfStatusNotificationUri,
                body=body,
                callback=STATUS_NOTIFY,
                http1=subscription.stored.http1,
            )
            transaction.send(subscription.id, message)

    def _seen(self, subscription: Subscription, instance: Instance | None) -> bytes | None:
        if instance is None or not subscription.criteria.met_by(instance):
            return None
        return self._visible(subscription, instance)

    def _visible(self, subscription: Subscription, instance: Instance) -> bytes | None:
        who = subscription.requester
        if type_is_forbidden(self._settings, who.nf_type, instance.nf_type):
            return None
        return instance.view(who, frozenset(), subscription.as_map)

    def _last_view(self, subscription: Subscription, new: Instance, before: bytes) -> bytes:
        """The profile for NF_REMOVED. A subscriber that has lost access gets the old one."""
        return self._visible(subscription, new) or before

    def _load(self, key: str, body: str | None) -> None:
        if body:
            self._by_id[key] = Subscription(
                StoredSubscription.model_validate_json(body), self._home_plmn
            )
        else:
            self._by_id.pop(key, None)

    def _put(self, stored: StoredSubscription, *, renewal: bool = False) -> Subscription:
        check_size(orjson.dumps(stored.document), self._settings.limits)
        stored.document["validityTime"] = self._granted(stored.document.get("validityTime"))
        subscription = Subscription(stored, self._home_plmn)
        if type_is_forbidden(self._settings, subscription.data.reqNfType, subscription.target_type):
            detail = f"this type of NF may not follow NFs of type {subscription.target_type}"
            raise Problem(403, "SUBSCRIPTION_NOT_ALLOWED", detail)
        with self._nf.store.transaction() as transaction:
            if renewal:
                self.get(subscription.id)  # Another replica may just have removed it.
            self._stored.put(transaction, subscription.id, stored)
        self._by_id[subscription.id] = subscription
        return subscription

    def _granted(self, asked: str | None) -> str:
        """The `validityTime` that was asked for, or the latest that the NRF allows."""
        now = time.time()
        latest = datetime.fromtimestamp(int(now) + self._settings.subscription_s, UTC)
        try:
            # OpenAirInterface writes the basic format, without a zone.
            requested = datetime.fromisoformat(asked.upper()) if asked else latest
            zoned = requested if requested.tzinfo else requested.replace(tzinfo=UTC)
            if zoned.timestamp() <= now:
                raise ValueError("it has already passed")
        except ValueError as error:
            invalid = {"/validityTime": str(error)}
            raise Problem(400, "OPTIONAL_IE_INCORRECT", f"validityTime: {error}", invalid) from None
        if asked and zoned <= latest and requested.tzinfo and asked[4] == "-":
            return asked.upper()
        return min(zoned, latest).astimezone(UTC).isoformat().replace("+00:00", "Z")

    def _callback(self, uri: str) -> str:
        if "://" not in uri and ":" in uri.partition("/")[0]:
            # OpenAirInterface leaves the scheme out.
            uri = f"{self._settings.scheme}://{uri}"
        try:
            return TypeAdapter[str](HttpUri).validate_python(uri)
        except ValidationError:
            invalid = {"/nfStatusNotificationUri": "must be an absolute http or https URI"}
            detail = "the notification URI cannot be called"
            raise Problem(400, "MANDATORY_IE_INCORRECT", detail, invalid) from None


def _at(document: Any, pointer: str) -> Any:
    try:
        return resolve_pointer(document, pointer, None)
    except JsonPointerException:
        return None
