"""Finds the NF that a request was sent to. Routes are shared by all NFs of a process."""

from typing import TYPE_CHECKING

from fastapi import Request

if TYPE_CHECKING:
    from nwdaf_sbi.http.app import NfApp
    from nwdaf_sbi.network_function import NetworkFunction


def app_of(request: Request) -> "NfApp":
    app: NfApp = request.app
    return app


def nf_of(request: Request) -> "NetworkFunction":
    return app_of(request).nf
