"""Thin routes, one file per 3GPP service."""

from typing import TYPE_CHECKING

from fastapi import Request

if TYPE_CHECKING:
    from nwdaf_server.app import FlServerApp


def server_of(request: Request) -> "FlServerApp":
    app: FlServerApp = request.app
    return app
