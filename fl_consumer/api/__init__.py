"""Thin routes, one file per 3GPP service."""

from typing import TYPE_CHECKING

from fastapi import Request

if TYPE_CHECKING:
    from fl_consumer.app import AnlfApp


def consumer_of(request: Request) -> "AnlfApp":
    app: AnlfApp = request.app
    return app
