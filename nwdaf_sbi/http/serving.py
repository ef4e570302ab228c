"""Serves an NF on its port, on loopback unless it is secured."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from starlette.types import ASGIApp

from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.http.ports import lock_port
from nwdaf_sbi.http.servers import run_granian, run_uvicorn
from nwdaf_sbi.settings import SecuritySettings


@asynccontextmanager
async def listening(
    app: ASGIApp, host: str, port: int, security: SecuritySettings | None = None
) -> AsyncIterator[None]:
    """Answer requests for as long as the context lasts."""
    with lock_port(host, port):
        async with run_granian(app, host, port, security):
            yield


@asynccontextmanager
async def serving(app: NfApp, *, port_is_locked: bool = False) -> AsyncIterator[None]:
    """Run an NF. It listens before it registers, and until its shutdown hooks have run.

    With `port_is_locked`, the caller or its launcher holds `lock_port` for the NF.
    """
    settings = app.nf.settings
    secured = settings.scheme == "https" and settings.needs_tokens
    if not (settings.on_loopback or secured or settings.insecure):
        raise SetupError(f"listening on {settings.host} needs TLS and tokens, or --insecure")
    run_server = run_uvicorn if settings.http_server == "uvicorn" else run_granian
    with nullcontext() if port_is_locked else lock_port(settings.host, settings.port):
        async with (
            run_server(app, settings.host, settings.port, settings.security),
            app.router.lifespan_context(app),
        ):
            yield
