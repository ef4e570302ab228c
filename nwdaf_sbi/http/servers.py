"""The two HTTP servers, each run inside the caller's event loop for as long as a context lasts."""

import asyncio
import atexit
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from ipaddress import ip_address

from granian.constants import Interfaces
from granian.http import HTTP2Settings
from granian.log import LogLevels
from granian.server.embed.asyncio import Server
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.settings import SecuritySettings
from nwdaf_sbi.threads import check_room_for_threads

_GRANIAN_THREADS = 3


@asynccontextmanager
async def run_granian(
    app: ASGIApp, host: str, port: int, security: SecuritySettings | None, streams: int = 200
) -> AsyncIterator[None]:
    """HTTP/2, with HTTP/1.1 on the same port. `streams` limits a connection's open requests."""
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
        http2_settings=HTTP2Settings(max_concurrent_streams=streams),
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
async def run_uvicorn(
    app: ASGIApp, host: str, port: int, security: SecuritySettings | None
) -> AsyncIterator[None]:
    """HTTP/1.1 only."""
    import uvicorn  # Most NFs never need it.

    if not hasattr(uvicorn.Server, "capture_signals"):
        raise ImportError("this version of uvicorn has no `capture_signals` to override")

    class EmbeddedServer(uvicorn.Server):
        # Signals stay with the NF, which must still be served while it shuts down.
        capture_signals = nullcontext  # type: ignore[assignment]

    security = security or SecuritySettings()
    verifies_callers = security.mutual_tls and security.ca is not None
    config = uvicorn.Config(
        partial(_answer_even_if_cancelled, app),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        # X-Forwarded-For would let a caller choose the address that the rate limit counts.
        proxy_headers=False,
        # Longer than callers keep an idle connection, so that none is closed under a request.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=2,
        ssl_certfile=security.certificate,
        ssl_keyfile=security.private_key,
        ssl_ca_certs=str(security.ca) if verifies_callers else None,
        ssl_cert_reqs=ssl.CERT_REQUIRED if verifies_callers else ssl.CERT_NONE,
    )
    config.load()
    server = EmbeddedServer(config)
    with reserve_port(host, port) as listener:
        # Connections wait in the kernel's queue until the server has started.
        listener.listen()
        serve = asyncio.create_task(server.serve([listener]))
        try:
            yield
        finally:
            server.should_exit = True
            await serve


async def _answer_even_if_cancelled(
    app: ASGIApp, scope: Scope, receive: Receive, send: Send
) -> None:
    """uvicorn cancels the open requests when it stops, and would answer them with a bare 500."""
    try:
        await app(scope, receive, send)
    except asyncio.CancelledError:
        problem = {"status": 503, "detail": "this NF is shutting down"}
        response = JSONResponse(problem, 503, media_type="application/problem+json")
        with suppress(RuntimeError):  # The real answer has begun.
            await response(scope, receive, send)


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
