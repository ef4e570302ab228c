"""The NRF's routes, one file for each resource of TS 29.510."""

from typing import TYPE_CHECKING

from fastapi import Request

if TYPE_CHECKING:
    from nrf.app import NrfApp


def nrf_of(request: Request) -> "NrfApp":
    app: NrfApp = request.app
    return app
