"""The FL client's callback of Nudm_SDM."""

from hmac import compare_digest

from fastapi import Request, Response

from nwdaf_client.api import client_of
from nwdaf_client.consent import CALLBACK_PATH
from nwdaf_sbi.http.problem import subscription_not_found
from nwdaf_sbi.http.routing import no_content, sbi_router
from nwdaf_sbi.types.sdm import ModificationNotification

callbacks = sbi_router(CALLBACK_PATH, tags=["Callbacks"])


@callbacks.post("/{secret}", status_code=204)
async def notify_consent(secret: str, body: ModificationNotification, request: Request) -> Response:
    """The UDM reports that a user's consent has changed."""
    consent = client_of(request).consent
    if consent is None or not compare_digest(secret.encode(), consent.secret.encode()):
        raise subscription_not_found()
    consent.on_change(body)
    return no_content()
