"""An NWDAF that offers training and learns nothing, for the tests of `nwdaf_sbi`."""

from fastapi import Request, Response

from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.http.routing import OneOrMany, no_content, sbi_json, sbi_router
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client import nf_status
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.security.authorization import authorize, caller_of
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.types.training import TRAINING, NwdafMLModelTrainNotif, NwdafMLModelTrainSubsc
from tests.support.nrf_api import TRAINING_SUBSCRIPTIONS

router = sbi_router()


@router.post(TRAINING_SUBSCRIPTIONS)
async def subscribe(subscription: NwdafMLModelTrainSubsc, request: Request) -> Response:
    authorize(request, [each.mLEvent for each in subscription.mLEventSubscs])
    request.app.callers.append(caller_of(request))
    return sbi_json(subscription, 201, location=f"{request.url}/1")


@router.post("/callbacks/training")
async def notify(notifications: OneOrMany[NwdafMLModelTrainNotif]) -> Response:
    return no_content()


def stub_nwdaf(settings, host, entries):
    nf = NetworkFunction("NWDAF", NfSettings(**settings), host)
    app = NfApp(nf, settings["name"], [router, nf_status.router])
    app.callers, app.status_watches = [], []
    app.registration = Registration(nf)
    app.registration.offer(TRAINING)
    app.registration.set_ml_analytics(list(entries))
    return app
