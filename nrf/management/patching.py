"""JSON Patch (RFC 6902). The size limits are checked after each operation."""

from typing import Any

import orjson
from jsonpatch import InvalidJsonPatch, JsonPatch, JsonPatchException
from jsonpointer import JsonPointerException

from nwdaf_sbi.http.checks.request_body import nests_deeper
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.settings import Limits

MAX_OPERATIONS = 200


def patched(document: Any, operations: list[dict[str, Any]], limits: Limits) -> dict[str, Any]:
    """Apply a patch in place to a document that the caller can throw away."""
    if len(operations) > MAX_OPERATIONS:
        raise Problem(413, None, f"the patch exceeds the limit of {MAX_OPERATIONS} operations")
    for position, operation in enumerate(operations):
        patch = _parsed(operation, position)
        try:
            document = patch.apply(document, in_place=True)
        except InvalidJsonPatch as error:
            raise _malformed(position, error) from error
        except (JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError):
            # The library's message would quote the whole document.
            reason = f"{operation['op']} does not apply at {operation['path']}"
            raise Problem(409, None, reason, {f"/{position}": reason}) from None
        if not isinstance(document, dict):
            raise _malformed(position, "the result is not an object")
        # Each `copy` can double a document, and each `add` deepen it.
        check_size(orjson.dumps(document), limits)
    return dict(document)


def check_size(text: bytes, limits: Limits) -> None:
    if len(text) > limits.profile_bytes:
        raise Problem(413, None, f"it would exceed the limit of {limits.profile_bytes} bytes")
    if nests_deeper(text, limits.nesting):
        detail = f"it would be nested deeper than the limit of {limits.nesting}"
        raise Problem(400, "INVALID_MSG_FORMAT", detail)


def _parsed(operation: dict[str, Any], position: int) -> JsonPatch:
    try:
        return JsonPatch([operation])
    except (JsonPatchException, JsonPointerException) as error:
        raise _malformed(position, error) from error


def _malformed(position: int, why: object) -> Problem:
    detail = f"operation {position} of the patch is malformed: {why}"
    return Problem(400, "INVALID_MSG_FORMAT", detail, {f"/{position}": str(why)})
