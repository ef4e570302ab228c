"""Nnwdaf_MLModelProvision."""

from fastapi import Request, Response

from nwdaf_sbi.http.current_nf import nf_of
from nwdaf_sbi.http.idempotency import new_resource_id
from nwdaf_sbi.http.routing import no_content, sbi_json, sbi_router
from nwdaf_sbi.security.authorization import authorize
from nwdaf_sbi.subscriptions import Subscriber
from nwdaf_sbi.types.provision import PROVISION, NwdafMLModelProvSubsc
from nwdaf_server.api import server_of

router = sbi_router(f"/{PROVISION}/v1/subscriptions", tags=["Nnwdaf_MLModelProvision"])


@router.post("", status_code=201, response_model=NwdafMLModelProvSubsc)
async def create_provision_subscription(body: NwdafMLModelProvSubsc, request: Request) -> Response:
    """Subscribe to a model. The MTLF decides whether to federate, train locally or delegate."""
    provision = server_of(request).provision
    authorize(request, (event.mLEvent for event in body.mLEventSubscs))
    await provision.reclaimer.make_room_for_subscription()
    key = new_resource_id(request, body.notifUri)
    response = await provision.put(key, body, Subscriber.of(request))
    return sbi_json(response, 201, location=f"{nf_of(request).api_root}{router.prefix}/{key}")


@router.put("/{subscriptionId}", response_model=NwdafMLModelProvSubsc)
async def update_provision_subscription(
    subscriptionId: str, body: NwdafMLModelProvSubsc, request: Request
) -> Response:
    """Replace a subscription, for example to train on to a higher target."""
    provision = server_of(request).provision
    authorize(request, (event.mLEvent for event in body.mLEventSubscs))
    subscriber = Subscriber.of(request)
    provision.subscriptions.owned(subscriptionId, subscriber)
    return sbi_json(await provision.put(subscriptionId, body, subscriber))


@router.delete("/{subscriptionId}", status_code=204)
async def delete_provision_subscription(subscriptionId: str, request: Request) -> Response:
    """Unsubscribe. Training stops when its last subscriber has gone."""
    provision = server_of(request).provision
    provision.subscriptions.owned(subscriptionId, Subscriber.of(request))
    provision.delete(subscriptionId)
    return no_content()
