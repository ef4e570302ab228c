"""The MTLF's half of Nnwdaf_MLModelMonitor: registrations, and the callback for accuracy."""

from fastapi import Request, Response

from nwdaf_sbi.http.current_nf import nf_of
from nwdaf_sbi.http.idempotency import new_resource_id
from nwdaf_sbi.http.routing import OneOrMany, no_content, sbi_json, sbi_router
from nwdaf_sbi.security.authorization import authorize
from nwdaf_sbi.subscriptions import Subscriber
from nwdaf_sbi.types.monitor import MONITOR, MLModelMonitorNotify, MLModelMonitorReg
from nwdaf_server.api import server_of
from nwdaf_server.provision.monitoring import CALLBACK_PATH

router = sbi_router(f"/{MONITOR}/v1/registrations", tags=["Nnwdaf_MLModelMonitor"])
callbacks = sbi_router(CALLBACK_PATH, tags=["Callbacks"])


@router.post("", status_code=201, response_model=MLModelMonitorReg)
async def register_model_use(body: MLModelMonitorReg, request: Request) -> Response:
    """Say that a model is in use. The MTLF then subscribes to its accuracy at the AnLF."""
    monitoring = server_of(request).monitoring
    authorize(request, [body.mLEvent] if body.mLEvent else [])
    key = new_resource_id(request, str(body.modelId))
    monitoring.register(key, body, Subscriber.of(request))
    return sbi_json(body, 201, location=f"{nf_of(request).api_root}{router.prefix}/{key}")


@router.delete("/{registrationId}", status_code=204)
async def deregister_model_use(registrationId: str, request: Request) -> Response:
    """Say that a model is no longer in use."""
    monitoring = server_of(request).monitoring
    monitoring.deregister(registrationId, Subscriber.of(request))
    return no_content()


@callbacks.post("/{secret}", status_code=204)
async def notify_accuracy(
    secret: str, body: OneOrMany[MLModelMonitorNotify], request: Request
) -> Response:
    """An AnLF reports how a model does in use."""
    monitoring = server_of(request).monitoring
    for report in body:
        monitoring.on_report(secret, report)
    return no_content()
