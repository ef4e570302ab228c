"""The AnLF's half of Nnwdaf_MLModelMonitor."""

from fastapi import Request, Response

from fl_consumer.api import consumer_of
from nwdaf_sbi.http.current_nf import nf_of
from nwdaf_sbi.http.idempotency import new_resource_id
from nwdaf_sbi.http.routing import no_content, sbi_json, sbi_router
from nwdaf_sbi.security.authorization import authorize
from nwdaf_sbi.subscriptions import Subscriber
from nwdaf_sbi.types.monitor import MONITOR, MLModelMonitorSub

router = sbi_router(f"/{MONITOR}/v1/subscriptions", tags=["Nnwdaf_MLModelMonitor"])


@router.post("", status_code=201, response_model=MLModelMonitorSub)
async def create_monitor_subscription(body: MLModelMonitorSub, request: Request) -> Response:
    """Subscribe to the accuracy of models in use, periodically or at a threshold."""
    accuracy = consumer_of(request).anlf.accuracy
    authorize(request, [body.mLEvent] if body.mLEvent else [])
    accuracy.subscriptions.check_room()
    key = new_resource_id(request, body.notificationUri)
    answer = accuracy.put(key, body, Subscriber.of(request))
    return sbi_json(answer, 201, location=f"{nf_of(request).api_root}{router.prefix}/{key}")


@router.put("/{subscriptionId}", response_model=MLModelMonitorSub)
async def update_monitor_subscription(
    subscriptionId: str, body: MLModelMonitorSub, request: Request
) -> Response:
    """Replace a subscription."""
    accuracy = consumer_of(request).anlf.accuracy
    authorize(request, [body.mLEvent] if body.mLEvent else [])
    subscriber = Subscriber.of(request)
    accuracy.subscriptions.owned(subscriptionId, subscriber)
    return sbi_json(accuracy.put(subscriptionId, body, subscriber))


@router.delete("/{subscriptionId}", status_code=204)
async def delete_monitor_subscription(subscriptionId: str, request: Request) -> Response:
    """Unsubscribe."""
    accuracy = consumer_of(request).anlf.accuracy
    accuracy.subscriptions.owned(subscriptionId, Subscriber.of(request))
    accuracy.subscriptions.end(subscriptionId)
    return no_content()
