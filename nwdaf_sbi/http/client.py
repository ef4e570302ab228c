"""Outgoing requests: HTTP/2, redirects, size limits and the trace (TS 29.500)."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import urljoin, urlsplit

import orjson
from pydantic import BaseModel, ValidationError
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError
from pyreqwest.response import Response

from nwdaf_sbi.settings import SecuritySettings
from nwdaf_sbi.types.common import ProblemDetails, SbiModel

PRODUCT = "nwdaf-fl"
MERGE_PATCH = "application/merge-patch+json"
PIECE_BYTES = 1 << 20

_SECRET_HEADERS = ("authorization", "3gpp-sbi-client-credentials")
_MAX_REDIRECTS = 3
_MAX_REPLY_BYTES = 64_000_000
_WINDOW_BYTES = 16 << 20

_Body = TypeVar("_Body", bound=BaseModel)


@dataclass(frozen=True)
class Access:
    """What an access token for a request must allow. Notifications and downloads have none."""

    service: str
    nf_type: str
    nf_id: str | None = None
    analytics_id: str | None = None
    source_vendor_id: str | None = None
    """The vendor of the consumer on whose behalf the request is made."""


@dataclass(frozen=True)
class Reply:
    url: str
    status: int
    headers: Mapping[str, str]
    """With lower-case names."""
    content: bytes

    @property
    def location(self) -> str:
        if "location" not in self.headers:
            raise PeerError(f"{_origin(self.url)} created a resource without a Location", self)
        return urljoin(self.url, self.headers["location"])

    def parse(self, model: type[_Body]) -> _Body:
        try:
            return model.model_validate_json(self.content)
        except ValidationError as error:
            first = error.errors()[0]
            fault = f"/{'/'.join(map(str, first['loc']))}: {first['msg']}"
            raise PeerError(f"{_origin(self.url)} sent a malformed reply: {fault}", self) from error

    @property
    def problem(self) -> ProblemDetails:
        with suppress(ValidationError):
            return ProblemDetails.model_validate_json(self.content)
        return ProblemDetails()


class PeerError(Exception):
    """A peer refused, talked nonsense or was unreachable (the request may still have arrived)."""

    def __init__(self, message: str, reply: Reply | None = None) -> None:
        super().__init__(message)
        self.reply = reply
        self.status = reply.status if reply else None
        self.cause = reply.problem.cause if reply else None

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later."""
        if self.status == 500:
            return not (self.cause or "").startswith("UNAVAILABLE_")
        return self.status in (None, 408, 429, 502, 503, 504)


class Authorizer(Protocol):
    async def headers(self, access: Access) -> dict[str, str]: ...

    async def after_refusal(
        self, access: Access, sent: dict[str, str]
    ) -> dict[str, str] | None: ...


def build_transport(*, http1: bool, security: SecuritySettings | None = None) -> Client:
    builder = ClientBuilder().no_proxy().follow_redirects(False)
    builder = builder.connect_timeout(timedelta(seconds=5))
    builder = builder.http1_only() if http1 else _with_http2(builder)
    if not (security and security.certificate and security.private_key and security.ca):
        return builder.build()
    identity = security.private_key.read_bytes() + b"\n" + security.certificate.read_bytes()
    builder = builder.add_root_certificate_pem(security.ca.read_bytes()).identity_pem(identity)
    with _as_only_system_root(security.ca):
        return builder.build()


@contextmanager
def _as_only_system_root(ca: Path) -> Iterator[None]:
    """pyreqwest 0.15 cannot leave out the system's roots, but on Linux these variables name them.

    They are read once, when a client is built.
    """
    earlier = {name: os.environ.pop(name, None) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR")}
    os.environ["SSL_CERT_FILE"] = str(ca)
    try:
        yield
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ.update({name: value for name, value in earlier.items() if value is not None})


def _with_http2(builder: ClientBuilder) -> ClientBuilder:
    return (
        builder.http2(True)
        .http2_prior_knowledge()
        .http2_initial_stream_window_size(_WINDOW_BYTES)
        .http2_initial_connection_window_size(4 * _WINDOW_BYTES)
        # A connection to a machine that has vanished must make way for one to another replica.
        .http2_keep_alive_interval(timedelta(seconds=5))
        .http2_keep_alive_timeout(timedelta(seconds=15))
        .http2_max_frame_size(1 << 20)
    )


class SbiClient:
    def __init__(
        self,
        user_agent: str,
        transport: Callable[[bool], Client],
        trace: Callable[[dict[str, Any]], None] | None,
    ) -> None:
        self._user_agent = user_agent
        self._transport = transport
        self._trace = trace
        self.authorizer: Authorizer | None = None
        self.tls_only = False
        self.before_sending: Callable[[], None] = lambda: None

    async def call(
        self,
        method: str,
        url: str,
        body: Any = None,
        *,
        content_type: str = "application/json",
        headers: Mapping[str, str] | None = None,
        access: Access | None = None,
        http1: bool = False,
        timeout_s: float = 30,
    ) -> Reply:
        """Send a model, JSON value or bytes. Anything but success raises `PeerError`."""
        if isinstance(body, SbiModel):
            body = body.wire()
        content = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        sent = dict(headers or {}) | ({} if content is None else {"content-type": content_type})

        async def send(credentials: dict[str, str]) -> Reply:
            target = url
            for _ in range(_MAX_REDIRECTS + 1):
                reply = await self._send(
                    method, target, sent | credentials, content, http1, timeout_s, _MAX_REPLY_BYTES
                )
                if reply.status not in (307, 308):
                    break
                target = reply.location
            return reply

        if access is None or self.authorizer is None:
            return _successful(await send({}))
        credentials = await self.authorizer.headers(access)
        reply = await send(credentials)
        # A 401 means that nothing was done, so any method can be repeated.
        if reply.status == 401 and (
            better := await self.authorizer.after_refusal(access, credentials)
        ):
            reply = await send(better)
        return _successful(reply)

    async def download(self, url: str, *, max_bytes: int, timeout_s: float, http1: bool) -> bytes:
        """Fetch a file. It follows no redirect, which could lead to a host that is not allowed."""
        reply = await self._send("GET", url, {}, None, http1, timeout_s, max_bytes)
        return _successful(reply).content

    async def _send(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        content: bytes | None,
        http1: bool,
        timeout_s: float,
        max_bytes: int,
    ) -> Reply:
        self.before_sending()
        headers = headers | {"user-agent": self._user_agent}
        started, reply, failure = time.time(), None, "cancelled"
        cancellations = _cancellations()
        try:
            if self.tls_only and not url.lower().startswith("https:"):
                raise ValueError("its URL is not https, and this NF uses TLS")
            if "\\" in urlsplit(url).netloc:
                # The transport would end the host there, and so call another than was checked.
                raise ValueError("its URL has a backslash in the host")
            request = self._transport(http1).request(method, url).headers(headers)
            request = request.timeout(timedelta(seconds=timeout_s))
            if content is not None:
                request = request.body_bytes(content)
            async with request.build_streamed() as response:
                received = await _read(response, max_bytes)
                reply = Reply(url, response.status, dict(response.headers.items()), received or b"")
            if received is None:
                raise PeerError(
                    f"{_origin(url)} sent more than the limit of {max_bytes} bytes", reply
                )
            return reply
        except (PyreqwestError, ValueError) as error:
            causes = (getattr(error, "details", None) or {}).get("causes")
            failure = causes[-1]["message"] if causes else str(error)
            raise PeerError(f"cannot reach {_origin(url)}: {failure}") from error
        finally:
            if self._trace:
                entry = trace_entry(started, method, url, headers, content or b"", http1, reply)
                self._trace(entry if reply else entry | {"error": failure})
            # pyreqwest drops a cancellation that meets one of its results in the same turn.
            if _cancellations() > cancellations:
                raise asyncio.CancelledError


def _cancellations() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def trace_entry(
    started: float,
    method: str,
    url: str,
    headers: Mapping[str, str],
    content: bytes,
    http1: bool,
    reply: Reply | None,
) -> dict[str, Any]:
    """One line of the trace. Of a file it holds the size alone."""
    entry = {
        "time": round(started, 6),
        "seconds": round(time.time() - started, 6),
        "http": "1.1" if http1 else "2",
        "method": method,
        "url": url,
        "request": _traced_message(headers, content),
    }
    if reply:
        entry |= {"status": reply.status, "response": _traced_message(reply.headers, reply.content)}
    return entry


def _traced_message(headers: Mapping[str, str], content: bytes) -> dict[str, Any]:
    shown = {
        name: "hidden" if name.lower() in _SECRET_HEADERS else value
        for name, value in headers.items()
    }
    message: dict[str, Any] = {"headers": shown, "bytes": len(content)}
    content_type = headers.get("content-type", "")
    if content and "json" in content_type:
        with suppress(orjson.JSONDecodeError):
            message["body"] = orjson.loads(content)
    elif "x-www-form-urlencoded" in content_type:
        message["body"] = content.decode(errors="replace")
    return message


async def _read(response: Response, max_bytes: int) -> bytes | None:
    """The whole body, or None if it is longer than the limit."""
    length = response.get_header("content-length")
    if length is not None and int(length) > max_bytes:
        return None
    if length is not None and int(length) <= PIECE_BYTES:
        # The transport fails a body that is longer than announced.
        return bytes(await response.bytes())
    content, reader = BytesIO(), response.body_reader
    while (piece := await reader.read(PIECE_BYTES)) is not None:
        content.write(piece)
        if content.tell() > max_bytes:
            return None
    return content.getvalue()


def _successful(reply: Reply) -> Reply:
    if 200 <= reply.status < 300:
        return reply
    problem = reply.problem
    said = ": ".join(part for part in (problem.cause, problem.detail) if part)
    raise PeerError(f"{_origin(reply.url)} answered {reply.status} {said}".rstrip(), reply)


def _origin(url: str) -> str:
    """A URL's host and port, without the path or a password, which may be secrets."""
    return urlsplit(url).netloc.rpartition("@")[2]
