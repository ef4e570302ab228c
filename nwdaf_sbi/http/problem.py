"""Errors as ProblemDetails (TS 29.500 clause 5.2.7)."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from nwdaf_sbi.types.common import InvalidParam, ProblemDetails


class Problem(Exception):
    """Raise this anywhere below a route, and the caller gets it as ProblemDetails."""

    def __init__(
        self,
        status: int,
        cause: str | None,
        detail: str,
        invalid: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`invalid` maps a JSON Pointer, `query: <name>` or `header: <name>` to its fault."""
        super().__init__(detail)
        self.status = status
        self.headers = dict(headers or {})
        params = [InvalidParam(param=param, reason=why) for param, why in (invalid or {}).items()]
        self.details = ProblemDetails(
            status=status,
            title=HTTPStatus(status).phrase,
            cause=cause,
            detail=detail,
            invalidParams=params or None,
        )


def subscription_not_found() -> Problem:
    return Problem(404, "SUBSCRIPTION_NOT_FOUND", "there is no such subscription")


def missing_attribute(pointer: str, why: str) -> Problem:
    return Problem(400, "MANDATORY_IE_MISSING", f"{pointer} is missing", {pointer: why})


def check_room(count: int, limit: int, what: str) -> None:
    """Refuse one more of something that has reached its stated limit."""
    if count >= limit:
        detail = f"the limit of {limit} {what} is reached"
        raise Problem(503, "NF_CONGESTION", detail, headers={"Retry-After": "60"})


def validation_problem(errors: Sequence[Mapping[str, Any]], *within: str) -> Problem:
    """Translate pydantic's errors, whose `within` + `loc` starts with `body`, `query`, etc."""
    invalid = {_param((*within, *error["loc"])): str(error["msg"]) for error in errors[:20]}
    place = (*within, *errors[0]["loc"])[0]
    missing = errors[0]["type"] == "missing"
    if place == "query":
        cause = "MANDATORY_QUERY_PARAM_MISSING" if missing else "OPTIONAL_QUERY_PARAM_INCORRECT"
    elif missing:
        cause = "MANDATORY_IE_MISSING"
    else:
        cause = "INVALID_MSG_FORMAT" if place == "body" else "MANDATORY_IE_INCORRECT"
    param, reason = next(iter(invalid.items()))
    return Problem(400, cause, f"{param or 'the body'}: {reason}", invalid)


def json_pointer(path: Sequence[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def _param(location: Sequence[str | int]) -> str:
    place, *path = location
    if place == "body":
        return json_pointer(path)
    return f"{{{path[0]}}}" if place == "path" else f"{place}: {path[0]}"
