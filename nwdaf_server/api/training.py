"""The FL server's callback of Nnwdaf_MLModelTraining."""

from hmac import compare_digest

from fastapi import Request, Response

from nwdaf_sbi.problem import Problem, subscription_not_found
from nwdaf_sbi.routing import OneOrMany, nf_of, no_content, sbi_router
from nwdaf_sbi.types.training import NwdafMLModelTrainNotif
from nwdaf_server.federation import Federation
from nwdaf_server.training_requests import CALLBACK_PATH

callbacks = sbi_router(CALLBACK_PATH, tags=["Callbacks"])


@callbacks.post("/{process}/{client}/{secret}", status_code=204)
async def notify_training(
    process: str,
    client: str,
    secret: str,
    body: OneOrMany[NwdafMLModelTrainNotif],
    request: Request,
) -> Response:
    """An FL client reports a result, a delay or that it leaves."""
    await nf_of(request).ready_but_for("registration")
    federation: Federation | None = request.app.state.federation_of(process)
    expected = federation.requests.callback_secret(client) if federation else ""
    if federation is None or not compare_digest(secret.encode(), expected.encode()):
        raise subscription_not_found()
    for notif in body:
        if notif.notifCorreId != client or notif.mlCorreId not in (None, process):
            detail = "notifCorreId or mlCorreId is not that of this subscription"
            raise Problem(400, "RESOURCE_CONTEXT_NOT_FOUND", detail)
        federation.on_notification(client, notif, len(await request.body()))
    return no_content()
