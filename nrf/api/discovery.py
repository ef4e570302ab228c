"""Nnrf_NFDiscovery."""

from fastapi import Request, Response

from nrf.api import nrf_of
from nrf.discovery.query import MANDATORY, PARAMETERS
from nwdaf_sbi.http.routing import sbi_router
from nwdaf_sbi.security.authorization import caller_of
from nwdaf_sbi.types.nrf import NF_DISCOVERY, SearchResult

router = sbi_router(f"/{NF_DISCOVERY}/v1", tags=["Nnrf_NFDiscovery"])


_DOCUMENTED = [
    {"name": name, "in": "query", "required": name in MANDATORY, "schema": {"type": "string"}}
    for name in PARAMETERS
]


@router.get(
    "/nf-instances",
    response_model=SearchResult,
    openapi_extra={"parameters": _DOCUMENTED},
)
async def search_nf_instances(request: Request) -> Response:
    """NFDiscover. Lists are comma-separated, and structured values are JSON texts."""
    nrf = nrf_of(request)
    result = nrf.search.result(request.scope["query_string"], caller_of(request))
    headers = {"Cache-Control": f"max-age={nrf.settings.validity_period_s}"}
    return Response(result, 200, headers, "application/json")
