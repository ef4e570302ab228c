"""Outgoing requests: access tokens, redirects, errors and the trace (TS 29.500)."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeVar
from urllib.parse import urljoin, urlsplit

import httpx
import orjson
from pydantic import BaseModel, ValidationError

from nwdaf_sbi.clock import steady_time
from nwdaf_sbi.http.transport import send_request
from nwdaf_sbi.types.common import ProblemDetails, SbiModel

PRODUCT = "nwdaf-fl"
MERGE_PATCH = "application/merge-patch+json"

_SECRET_HEADERS = ("authorization", "3gpp-sbi-client-credentials")
# What the transport reports when it reads "HTTP/1.1 400" as an HTTP/2 frame.
_HTTP1_ANSWER = "frame with invalid size"
_NO_HTTP2 = "it speaks only HTTP/1.1. An NF can call it with `--set http1=true`"
_MAX_REDIRECTS = 3
_MAX_REPLY_BYTES = 64_000_000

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


class SbiClient:
    """Sends one NF's requests, with its user agent and access tokens."""

    def __init__(
        self,
        user_agent: str,
        http_client: Callable[[bool], httpx.AsyncClient],
        trace: Callable[[dict[str, Any]], None] | None,
    ) -> None:
        """`http_client` returns the client for HTTP/1.1 if given True, and else for HTTP/2."""
        self._user_agent = user_agent
        self._http_client = http_client
        self._trace = trace
        self.authorizer: Authorizer | None = None
        self.tls_only = False
        self.http1_only = False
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
        http1 = http1 or self.http1_only
        started = steady_time()
        reply, failure = None, "cancelled"
        try:
            self._check_url(url)
            response, body = await send_request(
                self._http_client(http1), method, url, headers, content, timeout_s, max_bytes
            )
            # Of a repeated header the last counts. Joining two would spoil a Location.
            received = dict(response.headers.multi_items())
            reply = Reply(url, response.status_code, received, body or b"")
        except (httpx.RequestError, httpx.InvalidURL, ValueError) as error:
            failure = str(error)
            if _HTTP1_ANSWER in failure:
                failure = _NO_HTTP2
                _warn_once(f"cannot reach {_origin(url)}: {failure}")
            raise PeerError(f"cannot reach {_origin(url)}: {failure}") from error
        finally:
            if self._trace:
                entry = trace_entry(started, method, url, headers, content or b"", http1, reply)
                self._trace(entry if reply else entry | {"error": failure})
        if body is None:
            raise PeerError(f"{_origin(url)} sent more than the limit of {max_bytes} bytes", reply)
        return reply

    def _check_url(self, url: str) -> None:
        if self.tls_only and not url.lower().startswith("https:"):
            raise ValueError("its URL is not https, and this NF uses TLS")
        if "\\" in urlsplit(url).netloc:
            # The transport would end the host there, and so call another than was checked.
            raise ValueError("its URL has a backslash in the host")


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    """Callers retry a peer that they cannot reach, and may never show the error."""
    logging.getLogger("nwdaf_fl").warning(message)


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
        "seconds": round(steady_time() - started, 6),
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


def _successful(reply: Reply) -> Reply:
    if 200 <= reply.status < 300:
        return reply
    problem = reply.problem
    said = ": ".join(part for part in (problem.cause, problem.detail) if part)
    raise PeerError(f"{_origin(reply.url)} answered {reply.status} {said}".rstrip(), reply)


def _origin(url: str) -> str:
    """A URL's host and port, without the path or a password, which may be secrets."""
    return urlsplit(url).netloc.rpartition("@")[2]
