"""`/openapi.json`, and `/docs` with its assets. None of it is loaded before it is asked for."""

import asyncio
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html

from nwdaf_sbi.http.current_nf import app_of
from nwdaf_sbi.http.problem import Problem

if TYPE_CHECKING:
    from nwdaf_sbi.http.app import NfApp

_ASSETS = {
    "swagger-ui-bundle.js": "text/javascript",
    "swagger-ui.css": "text/css",
    "favicon.png": "image/png",
}

pages = APIRouter(include_in_schema=False)


@pages.get("/openapi.json")
async def openapi_document(request: Request) -> Response:
    app = app_of(request)
    app.openapi_schema = app.openapi_schema or await asyncio.to_thread(_own_document, app)
    return Response(orjson.dumps(app.openapi_schema), media_type="application/json")


@pages.get("/docs")
async def docs_page(request: Request) -> Response:
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title=f"{app_of(request).title} API",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="docs/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )


@pages.get("/docs/{name}")
def docs_asset(name: str) -> Response:
    if name not in _ASSETS:
        raise Problem(404, "RESOURCE_URI_STRUCTURE_NOT_FOUND", "there is no such resource")
    content = files("fastapi_offline").joinpath("static", name).read_bytes()
    return Response(content, headers={"Cache-Control": "max-age=86400"}, media_type=_ASSETS[name])


def _own_document(app: "NfApp") -> dict[str, Any]:
    from nwdaf_sbi.openapi.document import nf_document

    # Wherever the caller reached this NF, also through a proxy or a forwarded port.
    return nf_document(app) | {"servers": [{"url": app.nf.settings.path_prefix or "/"}]}
