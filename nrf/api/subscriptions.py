"""Nnrf_NFManagement: the status subscriptions."""

from typing import Annotated

from fastapi import Body, Path, Request, Response

from nrf.api import nrf_of
from nrf.auth.policy import identity_mismatch, require_owner
from nrf.management.patching import patched
from nwdaf_sbi.http.checks.strict import check_document
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.http.routing import called_over_http1, no_content, sbi_json, sbi_router
from nwdaf_sbi.security.authorization import caller_of
from nwdaf_sbi.types.nrf import JSON_PATCH, NF_MANAGEMENT, PatchItem, SubscriptionData

_Id = Annotated[str, Path(alias="subscriptionID")]

router = sbi_router(f"/{NF_MANAGEMENT}/v1/subscriptions", tags=["Nnrf_NFManagement"])


@router.post("", status_code=201, response_model=SubscriptionData)
async def create_subscription(data: SubscriptionData, request: Request) -> Response:
    """NFStatusSubscribe."""
    nrf, caller = nrf_of(request), caller_of(request)
    if mismatch := identity_mismatch(caller, data.reqNfInstanceId, data.reqNfType):
        raise Problem(403, "SUBSCRIPTION_NOT_ALLOWED", mismatch)
    owner = caller.nf_id if caller else None
    created = nrf.subscriptions.create(data.wire(), owner, called_over_http1(request))
    location = f"{nrf.nf.api_root}{router.prefix}/{created.id}"
    return sbi_json(created.response_body(), 201, location=location)


@router.patch("/{subscriptionID}", response_model=SubscriptionData, responses={204: {}})
async def update_subscription(
    subscription_id: _Id,
    patch: Annotated[list[PatchItem], Body(media_type=JSON_PATCH)],
    request: Request,
) -> Response:
    """Renew a subscription. The answer has a body only if another time than asked was granted."""
    nrf = nrf_of(request)
    old = nrf.subscriptions.get(subscription_id)
    require_owner(caller_of(request), old.stored.owner)
    document = patched(old.data.wire(), await request.json(), nrf.settings.limits)
    check_document(nrf.nf, document, SubscriptionData, NF_MANAGEMENT)
    asked = document.get("validityTime")
    renewed = nrf.subscriptions.renew(old, document)
    return no_content() if renewed.data.validityTime == asked else sbi_json(renewed.response_body())


@router.delete("/{subscriptionID}", status_code=204)
async def remove_subscription(subscription_id: _Id, request: Request) -> Response:
    """NFStatusUnsubscribe."""
    subscriptions = nrf_of(request).subscriptions
    require_owner(caller_of(request), subscriptions.get(subscription_id).stored.owner)
    subscriptions.remove(subscription_id)
    return no_content()
