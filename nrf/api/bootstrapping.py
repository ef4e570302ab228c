"""Nnrf_Bootstrapping."""

from fastapi import Request, Response

from nrf.api import nrf_of
from nrf.api.nf_instances import HAL
from nrf.discovery.search import DISCOVERY_FEATURES
from nwdaf_sbi.http.routing import sbi_json, sbi_router
from nwdaf_sbi.types.nrf import NF_DISCOVERY, NF_MANAGEMENT, SERVICE_MAP_IN_MANAGEMENT
from nwdaf_sbi.types.vendor import NrfAbilities

_PATHS = {
    "self": "bootstrapping",
    "manage": f"{NF_MANAGEMENT}/v1/nf-instances",
    "subscribe": f"{NF_MANAGEMENT}/v1/subscriptions",
    "discover": f"{NF_DISCOVERY}/v1/nf-instances",
    "authorize": "oauth2/token",
}

router = sbi_router(tags=["Nnrf_Bootstrapping"])


@router.get("/bootstrapping")
async def get_bootstrapping_info(request: Request) -> Response:
    """Where the NRF's services are, and what they support."""
    nf = nrf_of(request).nf
    info = {
        "status": "OPERATIVE",
        "_links": {name: {"href": f"{nf.api_root}/{path}"} for name, path in _PATHS.items()},
        "nrfFeatures": {
            NF_MANAGEMENT: f"{SERVICE_MAP_IN_MANAGEMENT:x}",
            NF_DISCOVERY: DISCOVERY_FEATURES,
        },
        "oauth2Required": dict.fromkeys((NF_MANAGEMENT, NF_DISCOVERY), nf.settings.needs_tokens),
        "nrfInstanceId": nf.id,
        nf.vendor.name: NrfAbilities(vendorInTokens=True).wire(),
    }
    return sbi_json(info, content_type=HAL)
