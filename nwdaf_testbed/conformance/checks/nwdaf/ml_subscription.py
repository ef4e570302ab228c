"""What subscriptions to Nnwdaf_MLModelProvision and Nnwdaf_MLModelTraining have in common."""

from dataclasses import dataclass
from typing import Any

from nwdaf_testbed.conformance.check import Group
from nwdaf_testbed.conformance.checks.resource import (
    ERRORS,
    Resource,
    feature_bits,
    require_echo,
    require_location,
)
from nwdaf_testbed.conformance.exchange import HttpExchange, dig, items
from nwdaf_testbed.conformance.peers import Document
from nwdaf_testbed.conformance.session import Session
from nwdaf_testbed.conformance.topic import UNKNOWN_EVENT
from nwdaf_testbed.conformance.verdicts import NotReached


@dataclass(frozen=True)
class MlApi:
    """The names and clauses in which the two APIs differ."""

    service: str
    operations: str
    """The clause of TS 29.520 with the service operations."""
    data_type: str
    """The clause that defines the subscription."""
    unavailable: str
    immediate_report: str
    failed_event: str


def event_subscription(s: Session, event_filter: Document, **attributes: Any) -> Document:
    topic = s.run.topic
    format_ = {"modelInterInfo": topic.interoperability} if topic.interoperability else {}
    return {"mLEvent": topic.analytics_id, "mLEventFilter": event_filter} | format_ | attributes


def model_url(info: Any) -> str | None:
    """Where an MLEventNotif says that the model is. `addModelInfo` overrides the outer address."""
    url = dig(dig(info, "addModelInfo", 0) or info, "mLFileAddr", "mLModelUrl")
    return url if isinstance(url, str) else None


def require_model_infos(s: Session, infos: list[Any], exchange: HttpExchange) -> None:
    s.require(infos, "at least one MLEventNotif", exchange)
    for info in infos:
        event = s.run.topic.analytics_id
        s.require(dig(info, "event") == event, f"event {event}", exchange)
        addresses = [name for name in ("mLFileAddr", "mLModelAdrf") if dig(info, name)]
        s.require(len(addresses) == 1, "exactly one of mLFileAddr and mLModelAdrf", exchange)


async def download(s: Session, info: Any) -> HttpExchange:
    url = model_url(info) or ""
    if not url.startswith(("http://", "https://")):
        raise NotReached("the model is not at an HTTP URL, and the standard allows others")
    return await s.send("GET", url, authorize=False)


def require_file(s: Session, exchange: HttpExchange) -> None:
    if exchange.status == 401:
        raise NotReached("the download needs credentials, which the standard leaves open")
    s.expect(exchange, 200)
    s.require(exchange.reply.content, "a model file", exchange)


def add_creation_checks(checks: Group, resource: Resource, api: MlApi) -> None:
    subscribe = f"{api.operations}.2.2"

    @checks.shall(subscribe, "A subscription gets 201 and its URI in Location")
    async def created(s: Session) -> None:
        require_location(s, await resource.create(s), f"/{api.service}/v1/subscriptions")

    @checks.shall(subscribe, "The answer represents the subscription")
    async def representation(s: Session) -> None:
        exchange = s.expect(await resource.create(s), 201)
        require_echo(s, exchange, "notifUri", "notifCorreId")
        event = exchange.get("mLEventSubscs", 0, "mLEvent")
        s.require(event == s.run.topic.analytics_id, "mLEventSubscs as sent", exchange)

    @checks.shall(api.data_type, "The answer has suppFeats, with no feature that was not offered")
    async def features(s: Session) -> None:
        exchange = s.expect(await resource.create(s, suppFeats="0"), 201)
        s.require(feature_bits(exchange.get("suppFeats")) == 0, "suppFeats 0", exchange)

    @checks.shall(api.data_type, f"{api.immediate_report} is not sent unless immRep asks for it")
    async def no_unasked_report(s: Session) -> None:
        exchange = s.expect(await resource.create(s), 201)
        s.require(not exchange.get(api.immediate_report), f"no {api.immediate_report}", exchange)

    @checks.shall(subscribe, f"An unknown Analytics ID gets 500 {api.unavailable}")
    async def unavailable(s: Session) -> None:
        creation = await resource.creation(s)
        exchange = await creation.send(s, with_events(creation.body, UNKNOWN_EVENT))
        s.expect_problem(exchange, 500, api.unavailable)

    @checks.shall(subscribe, "With one known Analytics ID, failEventReports names only the other")
    async def partly_available(s: Session) -> None:
        creation = await resource.creation(s)
        body = with_events(creation.body, s.run.topic.analytics_id, UNKNOWN_EVENT)
        exchange = s.expect(await creation.send(s, body), 201)
        failed = [dig(each, api.failed_event) for each in items(exchange.body, "failEventReports")]
        s.require(failed in ([], [UNKNOWN_EVENT]), f"a report on {UNKNOWN_EVENT} alone", exchange)


def add_update_checks(checks: Group, resource: Resource, api: MlApi) -> None:
    update, unsubscribe = f"{api.operations}.2.3", f"{api.operations}.3.2"

    @checks.shall(update, "PUT gets 204, or 200 with the new subscription")
    async def replaced(s: Session) -> None:
        creation = await resource.creation(s)
        url = s.created(await creation.send(s))
        body = creation.body | {"notifUri": s.endpoint().url}
        exchange = s.expect(await s.send("PUT", url, body), 200, 204)
        if exchange.status == 200:
            require_echo(s, exchange, "notifUri")

    @checks.shall(ERRORS, "PUT on an unknown subscription gets 404 SUBSCRIPTION_NOT_FOUND")
    async def replace_unknown(s: Session) -> None:
        url, creation = await resource.deleted(s)
        s.expect_problem(await s.send("PUT", url, creation.body), 404, "SUBSCRIPTION_NOT_FOUND")

    @checks.shall(unsubscribe, "DELETE gets 204")
    async def unsubscribed(s: Session) -> None:
        await resource.deleted(s)

    @checks.shall(ERRORS, "A second DELETE gets 404 SUBSCRIPTION_NOT_FOUND")
    async def unsubscribe_unknown(s: Session) -> None:
        url, _ = await resource.deleted(s)
        s.expect_problem(await s.send("DELETE", url), 404, "SUBSCRIPTION_NOT_FOUND")


def with_events(subscription: Document, *events: str) -> Document:
    template = subscription["mLEventSubscs"][0]
    return subscription | {"mLEventSubscs": [template | {"mLEvent": event} for event in events]}
