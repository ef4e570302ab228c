"""Holds each line of a message trace to the official OpenAPI files."""

import re
from collections import Counter
from functools import cache
from urllib.parse import parse_qs, urlsplit

from nwdaf_sbi.openapi.official_files import API_OF_NOTIFICATION, FILE_OF_API, OfficialFiles
from tests.support.data import SPEC_DIR, data_path

_RESOURCE_ID = re.compile(r"(?<=/nf-instances/)[^/]+|(?<=subscriptions/)[^/]+")
_API_PREFIX = re.compile(r"^/nf-\d+")
_VENDOR_MEMBER = re.compile(r"vendorSpecific-\d{6}")
_NOT_OF_AN_API = ("/models/", "/healthz", "/readyz", "/metrics")


@cache
def official_files():
    return OfficialFiles(data_path("3gpp"))


def check_trace(entries):
    """Return how many lines each operation has, or fail with every fault found.

    Without the official files, the lines are only counted.
    """
    counts, faults = Counter(), []
    for entry in entries:
        url = urlsplit(entry["url"])
        url = url._replace(path=_API_PREFIX.sub("", url.path))
        if "status" not in entry or url.path.startswith(_NOT_OF_AN_API):
            continue
        if notification := _notification(entry):
            name = f"callback {notification}"
        else:
            name = f"{entry['method']} {_RESOURCE_ID.sub('{id}', url.path)}"
        counts[name] += 1
        if SPEC_DIR:
            found = _entry_faults(official_files(), entry, url)
            faults += [f"{entry['method']} {url.path}: {fault}" for fault in found]
    assert not faults, "\n".join([f"{len(faults)} faults in the trace:", *faults[:30]])
    return counts


def _callback_label(entry):
    return _headers(entry["request"]).get("3gpp-sbi-callback", "")


def _notification(entry):
    for notification, api in API_OF_NOTIFICATION.items():
        service = FILE_OF_API[api].removesuffix(".yaml").partition("_")[2]
        if _callback_label(entry).startswith(f"{service}_") and entry["method"] == "POST":
            return notification
    return None


def _entry_faults(files, entry, url):
    if _callback_label(entry):
        operation = files.callback(_notification(entry))
    else:
        operation = files.operation(entry["method"], url.path)
    if operation is None:
        yield "it is no operation of any API"
        return
    yield from _query_faults(files, operation, url.query)
    yield from _request_faults(files, operation, entry["request"])
    yield from _reply_faults(files, operation, entry["status"], entry["response"])


def _query_faults(files, operation, query):
    known, sent = files.query_parameters(operation), parse_qs(query, keep_blank_values=True)
    for name in sent.keys() - known.keys():
        yield f"query: {name} is in no schema"
    for name, parameter in known.items():
        if parameter.value.get("required") and name not in sent:
            yield f"query: {name} is missing"
        if parameter.value.get("explode") is False and len(sent.get(name, ())) > 1:
            yield f"query: {name} is repeated, not comma-separated"
    for name, (schema, value) in files.query_values(operation, query).items():
        yield from _value_faults(files, schema, value, f"query: {name}", "readOnly")


def _request_faults(files, operation, message):
    bodies = files.request_bodies(operation)
    yield from _message_faults(files, bodies, message, "request", "readOnly")


def _reply_faults(files, operation, status, message):
    responses = {str(code): each for code, each in operation.node.value["responses"].items()}
    if str(status) not in responses:
        yield f"the status {status} is not one of the operation's"
        return
    response = files.child(operation.node, responses[str(status)])
    for name, header in response.value.get("headers", {}).items():
        if header.get("required") and name.lower() not in _headers(message):
            yield f"the reply lacks the header {name}"
    yield from _message_faults(files, files.bodies(response), message, "reply", "writeOnly")


def _message_faults(files, bodies, message, what, misplaced):
    content_type = _headers(message).get("content-type", "").partition(";")[0].strip().lower()
    if not message["bytes"]:
        if bodies and set(bodies) != {"application/problem+json"}:
            yield f"the {what} has no body"
    elif content_type not in bodies:
        yield f"the {what} has the content type {content_type!r}, not one of {list(bodies)}"
    elif "body" not in message:
        yield f"the {what} is not valid {content_type}"
    else:
        schema, body = bodies[content_type], message["body"]
        value = body if "json" in content_type else files.form_value(schema, body)
        yield from _value_faults(files, schema, value, what, misplaced)


def _value_faults(files, schema, value, what, misplaced):
    for pointer, why in files.faults(schema, value).items():
        yield f"{what} {pointer}: {why}"
    for fault in _name_faults(files, [schema], value, "", misplaced):
        yield f"{what} {fault}"


def _name_faults(files, schemas, value, pointer, misplaced):
    """The schemas allow any further attribute, so a misspelt name would pass them."""
    nodes = [node for schema in schemas for node in _alternatives(files, schema)]
    if isinstance(value, list):
        items = [files.child(node, node.value["items"]) for node in nodes if "items" in node.value]
        for position, item in enumerate(value):
            yield from _name_faults(files, items, item, f"{pointer}/{position}", misplaced)
    elif isinstance(value, dict):
        objects = [node for node in nodes if "properties" in node.value]
        of_any_name = [
            files.child(node, node.value["additionalProperties"])
            for node in nodes
            if isinstance(node.value.get("additionalProperties"), dict)
        ]
        for name, member in value.items():
            declared = [
                files.child(node, node.value["properties"][name])
                for node in objects
                if name in node.value["properties"]
            ]
            here = f"{pointer}/{name}"
            if any(node.value.get(misplaced) for node in declared):
                yield f"{here} is {misplaced}"
            elif declared or of_any_name:
                yield from _name_faults(files, declared or of_any_name, member, here, misplaced)
            elif objects and not _VENDOR_MEMBER.fullmatch(name):
                yield f"{here} is in no schema"


def _alternatives(files, schema):
    yield schema
    for keyword in ("allOf", "anyOf", "oneOf"):
        for part in schema.value.get(keyword, ()):
            yield from _alternatives(files, files.child(schema, part))


def _headers(message):
    return {name.lower(): value for name, value in message["headers"].items()}
