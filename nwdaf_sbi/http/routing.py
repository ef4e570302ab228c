"""What all SBI routes share: checks before the route, and JSON replies (TS 29.500 clause 5.2)."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BeforeValidator

from nwdaf_sbi.errors import Unavailable
from nwdaf_sbi.http.checks.request_body import with_json_body
from nwdaf_sbi.http.checks.strict import check_body, check_query
from nwdaf_sbi.http.current_nf import nf_of
from nwdaf_sbi.http.direct_handler import Handler, direct_handler
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.storage.store import VersionConflict
from nwdaf_sbi.types.common import SbiModel

_Item = TypeVar("_Item")

OneOrMany = Annotated[
    list[_Item], BeforeValidator(lambda body: body if isinstance(body, list) else [body])
]
"""A callback's body. Drafts of Release 18 sent arrays where the frozen version sends one object."""

_ATTEMPTS = 10
SERVICE_PATH = re.compile(r"/(n[a-z0-9]+[-_][a-z0-9_-]+)/v[0-9]+(?=/|$)")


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
    """A route under `/<service name>/v<n>` needs a token. Callbacks and model files carry none."""

    use_direct_handler = True

    def get_route_handler(self) -> Handler:
        direct = direct_handler(self) if self.use_direct_handler else None
        handle = direct or super().get_route_handler()
        body = self.body_field.field_info if self.body_field else None
        media_type = getattr(body, "media_type", "application/json")
        known_query = {parameter.alias for parameter in self.dependant.query_params}
        service = SERVICE_PATH.match(self.path)

        async def checked(request: Request) -> Response:
            nf, scope = nf_of(request), request.scope
            address, _ = scope.get("client") or ("", 0)
            nf.rate_limit.admit(address)
            if service:
                scope["caller"] = nf.authenticate(request, service[1])
            if scope["method"] != "GET" and scope["query_string"]:
                _refuse_unknown_query(request, known_query)
            if nf.settings.strict:
                check_query(request)
            if body:
                request = await with_json_body(request, media_type)
                if nf.settings.strict:
                    check_body(request, await request.json(), body.annotation)
            if not nf.replicas.shared:
                return await handle(request)
            for _ in range(_ATTEMPTS):
                nf.replicas.admit()
                with suppress(VersionConflict):
                    return await handle(request)
            raise Unavailable("other replicas keep changing this resource")

        return checked


def sbi_router(prefix: str = "", **options: Any) -> APIRouter:
    return APIRouter(prefix=prefix, route_class=SbiRoute, **options)


def _refuse_unknown_query(request: Request, known: set[str]) -> None:
    if unknown := sorted(set(request.query_params) - known):
        invalid = {f"query: {name}": "not a parameter of this operation" for name in unknown}
        raise Problem(400, "INVALID_QUERY_PARAM", f"unknown query parameter {unknown[0]}", invalid)
