"""Probes and metrics on a port without TLS, since a kubelet has no client certificate."""

from contextlib import AbstractAsyncContextManager, nullcontext

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.http.serving import listening

_PATHS = ("/healthz", "/readyz", "/metrics")


def serving_metrics(app: NfApp) -> AbstractAsyncContextManager[None]:
    async def probes_alone(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if scope["path"] in _PATHS else Response(status_code=404))(scope, receive, send)

    settings = app.nf.settings
    if settings.metrics_port is None:
        return nullcontext()
    return listening(probes_alone, settings.host, settings.metrics_port)
