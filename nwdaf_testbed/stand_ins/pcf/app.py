"""Wires the stand-in PCF together."""

from hmac import compare_digest

from fastapi import Request, Response

from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.http.problem import subscription_not_found
from nwdaf_sbi.http.routing import OneOrMany, no_content, sbi_router
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.analytics import NnwdafEventsSubscriptionNotification
from nwdaf_testbed.stand_ins.pcf.overload_watch import CALLBACK_PATH, OverloadWatch
from nwdaf_testbed.stand_ins.pcf.settings import PcfSettings

callbacks = sbi_router(CALLBACK_PATH, tags=["Callbacks"])


@callbacks.post("/{secret}", status_code=204)
async def notify_analytics(
    secret: str, body: OneOrMany[NnwdafEventsSubscriptionNotification], request: Request
) -> Response:
    """An NWDAF reports statistics or a prediction."""
    app: PcfApp = request.app
    watch = app.watch
    if not compare_digest(secret.encode(), watch.secret.encode()):
        raise subscription_not_found()
    for notification in body:
        for event in notification.eventNotifications or ():
            watch.on_notification(event)
    return no_content()


class PcfApp(NfApp):
    """A stand-in PCF that subscribes to NF load analytics."""

    def __init__(self, settings: PcfSettings, host: Host | None = None) -> None:
        super().__init__(NetworkFunction("PCF", settings, host), "Stand-in PCF", [callbacks])
        Registration(self.nf)
        self.watch = OverloadWatch(self.nf, settings)
