"""The consumer's callback of Nnwdaf_MLModelProvision."""

from fastapi import Request, Response

from fl_consumer.api import consumer_of
from fl_consumer.subscription import CALLBACK_PATH
from nwdaf_sbi.http.problem import subscription_not_found
from nwdaf_sbi.http.routing import OneOrMany, no_content, sbi_router
from nwdaf_sbi.types.provision import NwdafMLModelProvNotif

callbacks = sbi_router(CALLBACK_PATH, tags=["Callbacks"])


@callbacks.post("/{secret}", status_code=204)
async def notify_model(
    secret: str, body: OneOrMany[NwdafMLModelProvNotif], request: Request
) -> Response:
    """An MTLF reports progress or a model. After a delegation its `subscriptionId` is unknown."""
    anlf = consumer_of(request).anlf
    subscription = anlf.called_back_at(secret)
    if subscription is None:
        raise subscription_not_found()
    for notification in body:
        for notif in notification.eventNotifs:
            subscription.on_notification(notif)
    return no_content()
