"""Wires the stand-in UDM together."""

from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.types.sdm import SDM
from nwdaf_testbed.stand_ins.udm import api
from nwdaf_testbed.stand_ins.udm.consent import ConsentRegister
from nwdaf_testbed.stand_ins.udm.settings import UdmSettings

ROUTERS = (api.router,)


class UdmApp(NfApp):
    """A stand-in UDM that holds the users' consent to model training."""

    def __init__(self, settings: UdmSettings, host: Host | None = None) -> None:
        super().__init__(NetworkFunction("UDM", settings, host), "Stand-in UDM", ROUTERS)
        Registration(self.nf).offer(SDM, "v2", "2.3.7")
        self.consent = ConsentRegister(self.nf, settings.consent)
