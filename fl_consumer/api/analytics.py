"""Nnwdaf_AnalyticsInfo and Nnwdaf_EventsSubscription."""

import time
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Query, Request, Response
from pydantic import ValidationError

from fl_consumer.analytics.question import Places, Question
from fl_consumer.api import consumer_of
from nwdaf_sbi.http.current_nf import nf_of
from nwdaf_sbi.http.idempotency import new_resource_id
from nwdaf_sbi.http.problem import Problem, json_pointer
from nwdaf_sbi.http.routing import no_content, sbi_json, sbi_router
from nwdaf_sbi.security.authorization import authorize
from nwdaf_sbi.subscriptions import Subscriber
from nwdaf_sbi.types.analytics import (
    ANALYTICS_INFO,
    EVENTS_SUBSCRIPTION,
    INFO_FEATURES,
    NF_LOAD,
    AnalyticsData,
    EventReportingRequirement,
    NfLoadFilter,
    NnwdafEventsSubscription,
    TargetUeInformation,
)
from nwdaf_sbi.types.common import SbiModel, SupportedFeatures, common_features

if TYPE_CHECKING:
    from fl_consumer.analytics.service import Analytics

_Value = TypeVar("_Value", bound=SbiModel)
_PLACES = Places(
    "query: event-filter", "query: ana-req", "query: tgt-ue", "OPTIONAL_QUERY_PARAM_INCORRECT"
)

info = sbi_router(f"/{ANALYTICS_INFO}/v1", tags=["Nnwdaf_AnalyticsInfo"])
events = sbi_router(f"/{EVENTS_SUBSCRIPTION}/v1/subscriptions", tags=["Nnwdaf_EventsSubscription"])


@info.get("/analytics", response_model=AnalyticsData, responses={204: {}})
async def get_analytics(
    request: Request,
    event_id: Annotated[str, Query(alias="event-id")],
    requirement: Annotated[str, Query(alias="ana-req")] = "{}",
    nfs: Annotated[str, Query(alias="event-filter")] = "{}",
    target: Annotated[str, Query(alias="tgt-ue")] = "{}",
    features: Annotated[SupportedFeatures | None, Query(alias="supported-features")] = None,
) -> Response:
    """NF_LOAD statistics for a past period, or a prediction. 204 means that there is none."""
    load, now = _analytics_of(request).load, time.time()
    authorize(request, [event_id])
    if event_id != NF_LOAD:
        why = f"the only Analytics ID of this NWDAF is {NF_LOAD}"
        raise Problem(400, "MANDATORY_QUERY_PARAM_INCORRECT", why, {"query: event-id": why})
    question = Question(
        _read(NfLoadFilter, nfs, _PLACES.filter),
        _read(EventReportingRequirement, requirement, _PLACES.period),
        now,
    )
    question.check(_read(TargetUeInformation, target, _PLACES.target), _PLACES)
    answer = load.answer(question, now)
    if answer is None:
        load.require_statistics(question, now)
        return no_content()
    agreed = None if features is None else f"{common_features(features, INFO_FEATURES):X}"
    return sbi_json(AnalyticsData(suppFeat=agreed, **dict(answer.report())))


@events.post("", status_code=201, response_model=NnwdafEventsSubscription)
async def create_events_subscription(body: NnwdafEventsSubscription, request: Request) -> Response:
    """Subscribe to NF_LOAD: periodically, at a threshold or once."""
    subscriptions = _analytics_of(request).subscriptions
    authorize(request, (event.event for event in body.eventSubscriptions))
    subscriptions.stored.check_room()
    key = new_resource_id(request, body.notificationURI)
    answer = subscriptions.put(key, body, Subscriber.of(request))
    return sbi_json(answer, 201, location=f"{nf_of(request).api_root}{events.prefix}/{key}")


@events.put("/{subscriptionId}", response_model=NnwdafEventsSubscription)
async def update_events_subscription(
    subscriptionId: str, body: NnwdafEventsSubscription, request: Request
) -> Response:
    """Replace a subscription. Its thresholds and its count of reports start afresh."""
    subscriptions, subscriber = _analytics_of(request).subscriptions, Subscriber.of(request)
    authorize(request, (event.event for event in body.eventSubscriptions))
    subscriptions.stored.owned(subscriptionId, subscriber)
    return sbi_json(subscriptions.put(subscriptionId, body, subscriber))


@events.delete("/{subscriptionId}", status_code=204)
async def delete_events_subscription(subscriptionId: str, request: Request) -> Response:
    """Unsubscribe."""
    subscriptions = _analytics_of(request).subscriptions
    subscriptions.stored.owned(subscriptionId, Subscriber.of(request))
    subscriptions.delete(subscriptionId)
    return no_content()


def _analytics_of(request: Request) -> "Analytics":
    analytics = consumer_of(request).analytics
    if analytics is None:
        raise Problem(400, "INVALID_API", "this NWDAF serves no analytics: set its `analytics`")
    return analytics


def _read(model: type[_Value], text: str, place: str) -> _Value:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        why = f"{json_pointer(fault['loc'])} {fault['msg']}".strip()
        raise _PLACES.refusal(place, why) from None
