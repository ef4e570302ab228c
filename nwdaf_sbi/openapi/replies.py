"""The replies that a route's signature does not show."""

from http import HTTPStatus

from pydantic import BaseModel, Field

from nwdaf_sbi.openapi.schemas import Json, ref
from nwdaf_sbi.types.common import NfInstanceId, ProblemDetails, SbiModel, SupportedFeatures

_JSON = "application/json"
# A media type has no case, and openapi-python-client drops 3GPP's spelling, 3gppHal.
_HAL = "application/3gpphal+json"


class AccessTokenRsp(SbiModel):
    access_token: str
    token_type: str
    expires_in: int
    scope: str


class AccessTokenErr(SbiModel):
    error: str
    error_description: str | None = None


class Link(SbiModel):
    href: str


class ListLinks(SbiModel):
    own: Link = Field(alias="self")
    item: list[Link] | None = None


class UriList(SbiModel):
    links: ListLinks = Field(alias="_links")
    totalItemCount: int


class BootstrappingInfo(SbiModel):
    status: str
    links: dict[str, Link] = Field(alias="_links")
    nrfFeatures: dict[str, SupportedFeatures]
    oauth2Required: dict[str, bool]
    nrfInstanceId: NfInstanceId


class OptionsResponse(SbiModel):
    supportedFeatures: SupportedFeatures


_BODIES: dict[str, dict[str, tuple[str, type[BaseModel]]]] = {
    "request_access_token": {"200": (_JSON, AccessTokenRsp), "400": (_JSON, AccessTokenErr)},
    "get_bootstrapping_info": {"200": (_HAL, BootstrappingInfo)},
    "list_nf_instances": {"200": (_HAL, UriList)},
    "nf_instances_options": {"200": (_JSON, OptionsResponse)},
}
REPLY_MODELS = [model for each in _BODIES.values() for _, model in each.values()]
REPLY_MODELS += [ProblemDetails]

_ERRORS = {
    "400": "The request is malformed, or cannot be served as it is. `invalidParams` says where.",
    "401": "The access token is missing or not valid.",
    "403": "The caller may not do this, or the NF declines. `cause` or `detail` says why.",
    "404": "There is no such resource, or no longer.",
    "409": "The request does not fit the resource as it is now.",
    "412": "The resource has changed since the version in If-Match.",
    "413": "The body exceeds the NF's limit.",
    "415": "The body has another content type than this operation takes.",
    "429": "Too many requests. Wait for Retry-After seconds.",
    "500": "The NF has no such model or data, if `cause` starts with UNAVAILABLE, or it failed.",
    "503": "A limit is reached, or the NF cannot serve for now.",
}
_LOCATION = {
    "description": "The URI of the new resource.",
    "required": True,
    "schema": {"type": "string"},
}


def error_responses() -> Json:
    """For `components`."""
    return {
        _error_name(status): {
            "description": description,
            "content": {"application/problem+json": {"schema": ref("ProblemDetails")}},
        }
        for status, description in _ERRORS.items()
    }


def errors(*statuses: str) -> Json:
    return {s: {"$ref": f"#/components/responses/{_error_name(s)}"} for s in statuses}


def responses_of(operation: Json, path: str) -> Json:
    """FastAPI's successes, completed, and the errors of TS 29.500 in place of its 422."""
    name, responses = operation["operationId"], dict[str, Json]()
    for status, response in operation["responses"].items():
        if status.startswith("2"):
            responses[status] = response | {"description": HTTPStatus(int(status)).phrase}
    if "201" in responses:
        responses["201"]["headers"] = {"Location": _LOCATION}
    if name == "get_model_file":
        file = {"schema": {"type": "string", "format": "binary"}}
        responses["200"]["content"] = {"application/octet-stream": file}
    responses |= errors(
        *(operation["responses"].keys() & _ERRORS.keys()),
        *("400", "429", "500", "503"),
        *(("401", "403") if "security" in operation else ()),
        *(("404",) if "{" in path else ()),
        *(("413", "415") if "requestBody" in operation else ()),
        *(("409",) if name in ("update_nf_instance", "update_subscription") else ()),
        *(("412",) if name == "update_nf_instance" else ()),
    )
    for status, (media_type, model) in _BODIES.get(name, {}).items():
        content = {media_type: {"schema": ref(model.__name__)}}
        responses[status] = {"description": HTTPStatus(int(status)).phrase, "content": content}
    return dict(sorted(responses.items()))


def _error_name(status: str) -> str:
    # Not the status's phrase, which differs between versions of Python.
    return f"Problem{status}"
