"""Wires the NRF together."""

from fastapi import FastAPI

from nrf.api import access_token, bootstrapping, discovery, nf_instances, subscriptions
from nrf.components import Nrf
from nrf.settings import NrfSettings
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import build_app
from nwdaf_sbi.network_function import NetworkFunction


def create_app(settings: NrfSettings, host: Host | None = None) -> FastAPI:
    nf = NetworkFunction("NRF", settings, host)
    apis = (discovery, nf_instances, subscriptions, access_token, bootstrapping)
    app = build_app(nf, "NRF", [api.router for api in apis])
    app.state.nrf = Nrf(nf, settings)
    return app
