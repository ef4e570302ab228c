"""What all SBI routes share: checks before the route, and JSON replies (TS 29.500 clause 5.2)."""

import re
from collections.abc import Callable, Coroutine, Mapping
from itertools import accumulate
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BeforeValidator

from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.problem import Problem
from nwdaf_sbi.types.common import SbiModel

_Item = TypeVar("_Item")

OneOrMany = Annotated[
    list[_Item], BeforeValidator(lambda body: body if isinstance(body, list) else [body])
]
"""A callback's body. Drafts of Release 18 sent arrays where the frozen version sends one object."""

_JSON_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def nf_of(request: Request) -> NetworkFunction:
    nf: NetworkFunction = request.app.state.nf
    return nf


def called_over_http1(request: Request) -> bool:
    """Whether the caller lacks HTTP/2, and so must be called back over HTTP/1.1."""
    return str(request.scope["http_version"]).startswith("1")


def sbi_json(
    body: Any,
    status: int = 200,
    *,
    location: str | None = None,
    headers: Mapping[str, str] | None = None,
    content_type: str = "application/json",
) -> Response:
    content = orjson.dumps(body.wire() if isinstance(body, SbiModel) else body)
    sent = dict(headers or {}) | ({"Location": location} if location else {})
    return Response(content, status, sent, content_type)


def no_content() -> Response:
    return Response(status_code=204)


class SbiRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        media_type = (
            getattr(self.body_field.field_info, "media_type", None) if self.body_field else None
        )
        known_query = {parameter.alias for parameter in self.dependant.query_params}

        async def checked(request: Request) -> Response:
            if request.method != "GET" and request.scope["query_string"]:
                _refuse_unknown_query(request, known_query)
            if media_type:
                await _read_body(request, media_type)
            return await handle(request)

        return checked


def sbi_router(prefix: str = "", **options: Any) -> APIRouter:
    return APIRouter(prefix=prefix, route_class=SbiRoute, **options)


def _refuse_unknown_query(request: Request, known: set[str]) -> None:
    if unknown := sorted(set(request.query_params) - known):
        invalid = {f"query: {name}": "not a parameter of this operation" for name in unknown}
        raise Problem(400, "INVALID_QUERY_PARAM", f"unknown query parameter {unknown[0]}", invalid)


async def _read_body(request: Request, media_type: str) -> None:
    """Read and parse the body within the limits, and leave it where FastAPI looks for it."""
    limits = nf_of(request).settings.limits
    sent_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if sent_type != media_type.lower():
        headers = {"Accept-Patch": media_type} if request.method == "PATCH" else {}
        detail = f"the content type must be {media_type}"
        raise Problem(415, "UNSUPPORTED_MEDIA_TYPE", detail, headers=headers)
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > limits.body_bytes:
            raise Problem(413, None, f"the body exceeds the limit of {limits.body_bytes} bytes")
    request._body = body = bytes(content)
    if "json" not in media_type:
        return
    if _nests_deeper(body, limits.nesting):
        detail = f"the body is nested deeper than the limit of {limits.nesting}"
        raise Problem(400, "INVALID_MSG_FORMAT", detail)
    try:
        request._json = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise Problem(400, "INVALID_MSG_FORMAT", f"the body is not JSON: {error}") from error


def _nests_deeper(body: bytes, limit: int) -> bool:
    if body.count(b"[") + body.count(b"{") <= limit:
        return False
    brackets = _JSON_STRING.sub(b"", body).translate(None, _NOT_BRACKETS)
    return any(depth > limit for depth in accumulate(1 if b in b"[{" else -1 for b in brackets))
