"""The user consent operations of Nudm_SDM."""

from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from fastapi import Query, Request, Response

from nwdaf_sbi.http.current_nf import nf_of
from nwdaf_sbi.http.idempotency import new_resource_id
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.http.routing import no_content, sbi_json, sbi_router
from nwdaf_sbi.subscriptions import Subscriber
from nwdaf_sbi.types.sdm import MODEL_TRAINING, SDM, SdmSubscription, UcSubscriptionData
from nwdaf_testbed.stand_ins.udm.consent import ConsentRegister

if TYPE_CHECKING:
    from nwdaf_testbed.stand_ins.udm.app import UdmApp

router = sbi_router(f"/{SDM}/v2", tags=["Nudm_SDM"])


@router.get("/{supi}/uc-data", response_model=UcSubscriptionData)
async def get_user_consent(
    supi: str, request: Request, purpose: Annotated[str | None, Query(alias="uc-purpose")] = None
) -> Response:
    """A user's consent. This UDM knows only the purpose MODEL_TRAINING."""
    register = _register_of(request)
    consent = register.consent_of(supi)
    if purpose not in (None, MODEL_TRAINING):
        raise Problem(404, "DATA_NOT_FOUND", "there is no consent data for that purpose")
    return sbi_json(UcSubscriptionData(userConsentPerPurposeList={MODEL_TRAINING: consent}))


@router.post("/{ueId}/sdm-subscriptions", status_code=201, response_model=SdmSubscription)
async def create_sdm_subscription(ueId: str, body: SdmSubscription, request: Request) -> Response:
    """Subscribe to changes of a user's consent."""
    register = _register_of(request)
    key = new_resource_id(request, body.callbackReference + ueId)
    answer = register.subscribe(key, ueId, body, Subscriber.of(request))
    path = f"{router.prefix}/{quote(ueId, safe='')}/sdm-subscriptions/{key}"
    return sbi_json(answer, 201, location=nf_of(request).api_root + path)


@router.delete("/{ueId}/sdm-subscriptions/{subscriptionId}", status_code=204)
async def delete_sdm_subscription(ueId: str, subscriptionId: str, request: Request) -> Response:
    """Unsubscribe."""
    register = _register_of(request)
    register.subscriptions.owned(subscriptionId, Subscriber.of(request))
    register.subscriptions.end(subscriptionId)
    return no_content()


def _register_of(request: Request) -> ConsentRegister:
    app: UdmApp = request.app
    return app.consent
