"""Serves an NF over HTTP/2, with HTTP/1.1 on the same port."""

import asyncio
import atexit
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

from fastapi import FastAPI
from granian.constants import Interfaces
from granian.log import LogLevels
from granian.server.embed.asyncio import Server
from starlette.types import ASGIApp
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.ports import lock_port, reserve_port
from nwdaf_sbi.settings import NfSettings, SecuritySettings
from nwdaf_sbi.threads import check_room_for_threads

_GRANIAN_THREADS = 3


@asynccontextmanager
async def listening(
    app: ASGIApp, host: str, port: int, security: SecuritySettings | None = None
) -> AsyncIterator[None]:
    """Answer requests for as long as the context lasts."""
    with lock_port(host, port):
        async with _listening_unlocked(app, host, port, security):
            yield


@asynccontextmanager
async def _listening_unlocked(
    app: ASGIApp, host: str, port: int, security: SecuritySettings | None
) -> AsyncIterator[None]:
    reserve_port(host, port).close()
    # Without them granian aborts the process, or hangs.
    check_room_for_threads(_GRANIAN_THREADS)
    security = security or SecuritySettings()
    server = Server(
        app,
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        websockets=False,
        backlog=4096,
        ssl_cert=security.certificate,
        ssl_key=security.private_key,
        ssl_ca=security.ca if security.mutual_tls else None,
        ssl_client_verify=security.mutual_tls and security.ca is not None,
        log_level=LogLevels.error,
        log_dictconfig={"incremental": True, "handlers": {}},
    )
    serve = asyncio.create_task(server.serve())
    try:
        await _accepts_connections(host, port)
        yield
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serve, 2)
        atexit.unregister(_let_threads_end)
        atexit.register(_let_threads_end)


def _let_threads_end() -> None:
    """granian's threads take the GIL once more after it stops, and abort if Python has ended."""
    time.sleep(0.2)


@asynccontextmanager
async def serving(app: FastAPI, *, port_is_locked: bool = False) -> AsyncIterator[None]:
    """Run an NF. It listens before it registers, and until it has said its farewells.

    With `port_is_locked`, the caller or its launcher holds `lock_port` for the NF.
    """
    settings: NfSettings = app.state.nf.settings
    secured = settings.scheme == "https" and settings.needs_tokens
    if not (settings.on_loopback or secured or settings.insecure):
        raise SetupError(f"listening on {settings.host} needs TLS and tokens, or --insecure")
    listen = _listening_unlocked if port_is_locked else listening
    async with (
        listen(app, settings.host, settings.port, settings.security),
        app.router.lifespan_context(app),
    ):
        yield


@retry(
    retry=retry_if_exception_type(ConnectionError),
    wait=wait_fixed(0.002),
    stop=stop_after_delay(30),
    reraise=True,
)
async def _accepts_connections(host: str, port: int) -> None:
    if ip_address(host).is_unspecified:
        host = "::1" if ":" in host else "127.0.0.1"
    _, writer = await asyncio.open_connection(host, port)
    writer.close()
