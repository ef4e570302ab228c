"""Enforces `allowed_vendors`: which vendors' NFs may take an NWDAF's models."""

from tenacity import stop_never

from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.client import PeerError
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.http.retries import with_retries
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.types.common import SbiModel
from nwdaf_sbi.types.vendor import NrfAbilities

_NRF_CHECK = "the NRF's support for `allowed_vendors`"


class VendorList:
    """Refuses callers of other vendors. A list requires access tokens, which name the vendor."""

    def __init__(self, nf: NetworkFunction, allowed: list[str] | None) -> None:
        self._nf = nf
        self._is_given = allowed is not None
        self._vendors = allowed or [nf.settings.vendor_id]
        self._last_failure = ""
        if self._is_given:
            nf.token_check.required = True
            nf.wait_for(_NRF_CHECK)
            nf.background(self._check_nrf)

    def check(self, caller: str | None, *named: str | None) -> None:
        """Refuse a caller of another vendor, or a request that names one as its consumer."""
        if caller is None and self._is_given:
            detail = "`allowed_vendors` is set here, and the access token names no vendor"
            raise Problem(403, None, detail)
        for vendor in (caller, *named):
            if vendor and vendor not in self._vendors:
                raise Problem(403, None, f"vendor {vendor} is not in this NF's `allowed_vendors`")

    async def _check_nrf(self) -> None:
        if not (await self._nrf_abilities()).vendorInTokens:
            raise SetupError(
                f"`allowed_vendors` cannot be enforced: the NRF at {self._nf.settings.nrf} does "
                "not put vendors into access tokens. Use the NRF of nwdaf-fl, or remove the key"
            )
        self._nf.mark_ready(_NRF_CHECK)

    @with_retries(stop_never, longest_wait_s=0.5)
    async def _nrf_abilities(self) -> NrfAbilities:
        url = f"{self._nf.settings.nrf.rstrip('/')}/bootstrapping"
        try:
            info = (await self._nf.client.call("GET", url)).parse(SbiModel)
            return self._nf.vendor.read(info, NrfAbilities) or NrfAbilities()
        except PeerError as error:
            if not error.retryable:
                return NrfAbilities()
            if str(error) != self._last_failure:
                self._last_failure = str(error)
                self._nf.emit("nrf_unreachable", reason=self._last_failure)
            raise
