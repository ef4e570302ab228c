"""Wires the stand-in UDM together."""

from fastapi import FastAPI

from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import build_app
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.sdm import SDM
from nwdaf_testbed.stand_ins.udm import api
from nwdaf_testbed.stand_ins.udm.consent import ConsentRegister
from nwdaf_testbed.stand_ins.udm.settings import UdmSettings

ROUTERS = (api.router,)


def create_app(settings: UdmSettings, host: Host | None = None) -> FastAPI:
    nf = NetworkFunction("UDM", settings, host)
    Registration(nf).offer(SDM, "v2", "2.3.7")
    app = build_app(nf, "Stand-in UDM", ROUTERS)
    app.state.consent = ConsentRegister(nf, settings.consent)
    return app
