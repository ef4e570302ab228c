"""Thin routes, one file per 3GPP service."""

from typing import TYPE_CHECKING

from fastapi import Request

if TYPE_CHECKING:
    from nwdaf_client.app import FlClientRole


def client_of(request: Request) -> "FlClientRole":
    app: FlClientRole = request.app
    return app
