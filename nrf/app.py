"""Wires the NRF together."""

import asyncio
import time

from sqlalchemy.exc import OperationalError

from nrf.api import access_token, bootstrapping, discovery, nf_instances, subscriptions
from nrf.auth.authentication import Authentication
from nrf.auth.token_issuer import TokenIssuer
from nrf.discovery.search import Search
from nrf.management.registry import Registry
from nrf.management.subscriptions import StatusSubscriptions
from nrf.metrics import RegistryMetrics
from nrf.settings import NrfSettings
from nwdaf_sbi.clock import StallDetector
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.security.token_check import TokenCheck

_SAVE_LOADS_S = 30


class NrfApp(NfApp):
    """The NRF: NF management, discovery and access tokens (TS 29.510)."""

    def __init__(self, settings: NrfSettings, host: Host | None = None) -> None:
        nf = NetworkFunction("NRF", settings, host)
        apis = (discovery, nf_instances, subscriptions, access_token, bootstrapping)
        super().__init__(nf, "NRF", [api.router for api in apis])
        self.settings = settings
        self.subscriptions = StatusSubscriptions(nf, settings)
        self.registry = Registry(nf, settings, self.subscriptions)
        self.search = Search(self.registry.index, settings)
        self.issuer = TokenIssuer(nf, settings, self.registry.index)
        tokens = TokenCheck(nf.nf_type, nf.id, settings, self.issuer.key.public_key())
        authorities = nf.credentials.authorities if nf.credentials else None
        self.authentication = Authentication(tokens, authorities)
        nf.authenticate = self.authentication
        nf.metrics.register(RegistryMetrics(self.registry.index))
        nf.background_exclusive("supervision", self._supervise)
        nf.on_stop(self._save_loads)

    async def _supervise(self) -> None:
        self.registry.restart_heartbeat_timers()
        saved_at, stalls = time.monotonic(), StallDetector()
        while True:
            await asyncio.sleep(stalls.INTERVAL_S)
            now = time.monotonic()
            # While the NRF itself was stalled, it could not hear heartbeats.
            self.registry.extend_heartbeat_timers(stalls.stalled_s())
            try:
                await self.registry.supervise(now)
                await self.subscriptions.expire(time.time())
                if now > saved_at + _SAVE_LOADS_S:
                    self.registry.save_loads()
                    saved_at = now
            except OperationalError as error:
                self.nf.log.warning("the database is unavailable: %s", error.orig)

    async def _save_loads(self) -> None:
        self.registry.save_loads()
