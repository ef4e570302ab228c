"""The user's copy of the 3GPP OpenAPI files: their operations, and their schemas as validators.

Only what a message needs is loaded, since unused parts of the files have dangling references.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import jsonschema_rs
import orjson
import yaml

from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.problem import json_pointer
from nwdaf_sbi.yaml_limits import check_expanded_size

FILE_OF_API = {
    "nnrf-nfm": "TS29510_Nnrf_NFManagement.yaml",
    "nnrf-disc": "TS29510_Nnrf_NFDiscovery.yaml",
    "oauth2": "TS29510_Nnrf_AccessToken.yaml",
    "bootstrapping": "TS29510_Nnrf_Bootstrapping.yaml",
    "nnwdaf-mlmodeltraining": "TS29520_Nnwdaf_MLModelTraining.yaml",
    "nnwdaf-mlmodelprovision": "TS29520_Nnwdaf_MLModelProvision.yaml",
    "nnwdaf-mlmodelmonitor": "TS29520_Nnwdaf_MLModelMonitor.yaml",
    "nnwdaf-eventssubscription": "TS29520_Nnwdaf_EventsSubscription.yaml",
    "nnwdaf-analyticsinfo": "TS29520_Nnwdaf_AnalyticsInfo.yaml",
    "nudm-sdm": "TS29503_Nudm_SDM.yaml",
    "nadrf-mlmodelmanagement": "TS29575_Nadrf_MLModelManagement.yaml",
}

API_OF_NOTIFICATION = {
    "NotificationData": "nnrf-nfm",
    "NwdafMLModelTrainNotif": "nnwdaf-mlmodeltraining",
    "NwdafMLModelProvNotif": "nnwdaf-mlmodelprovision",
    "MLModelMonitorNotify": "nnwdaf-mlmodelmonitor",
    "NnwdafEventsSubscriptionNotification": "nnwdaf-eventssubscription",
    "ModificationNotification": "nudm-sdm",
}

Faults = dict[str, str]
"""From a JSON Pointer, or `query: <name>`, to what is wrong there."""

_MAX_FAULTS = 20
_SUBSCHEMA = ("items", "not", "additionalProperties")
_SUBSCHEMAS = ("allOf", "anyOf", "oneOf")
_NOT_VALIDATING = {"example", "description", "default", "discriminator", "externalDocs", "nullable"}


@dataclass(frozen=True)
class Node:
    """A part of a file. References in it are relative to that file."""

    file: str
    value: dict[str, Any]


@dataclass(frozen=True)
class Operation:
    name: str
    node: Node


class OfficialFiles:
    """3GPP's OpenAPI files in a folder, for validating messages against their schemas."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._documents: dict[str, Any] = {}
        self._validators: dict[int, jsonschema_rs.Validator] = {}

    def operation(self, method: str, path: str) -> Operation | None:
        """The operation that a request path, or a route's path with its braces, belongs to."""
        file = FILE_OF_API.get(path.split("/")[1])
        if file is None:
            return None
        document = self._document(file)
        root = document.get("servers", [{"url": ""}])[0]["url"].partition("}")[2]
        for template in sorted(document["paths"], key=lambda each: each.count("{")):
            operation = document["paths"][template].get(method.lower())
            if operation and re.fullmatch(re.sub(r"{[^}]+}", "[^/]+", root + template), path):
                return Operation(f"{method} {root}{template}", Node(file, operation))
        return None

    def callback(self, notification: str) -> Operation | None:
        """The callback whose body is the named schema, or an array of it."""
        file = FILE_OF_API.get(API_OF_NOTIFICATION.get(notification, ""))
        for item in self._document(file)["paths"].values() if file else ():
            for callback in item.get("post", {}).get("callbacks", {}).values():
                for target in callback.values():
                    if file and f"/{notification}'" in repr(target["post"]["requestBody"]):
                        return Operation(f"callback {notification}", Node(file, target["post"]))
        return None

    def schema(self, api: str, name: str) -> Node:
        return self.child(Node(FILE_OF_API[api], {}), {"$ref": f"#/components/schemas/{name}"})

    def child(self, parent: Node, value: dict[str, Any]) -> Node:
        """A part of a node, with references followed."""
        file = parent.file
        while "$ref" in value:
            other, _, pointer = value["$ref"].partition("#/")
            file = other or file
            value = self._document(file)
            for step in pointer.split("/"):
                value = value[step]
        return Node(file, value)

    def bodies(self, holder: Node) -> dict[str, Node]:
        """The schema for each content type of a request body or a response."""
        content = holder.value.get("content", {})
        return {kind.lower(): self.child(holder, of["schema"]) for kind, of in content.items()}

    def request_bodies(self, operation: Operation) -> dict[str, Node]:
        return self.bodies(self.child(operation.node, operation.node.value.get("requestBody", {})))

    def query_parameters(self, operation: Operation) -> dict[str, Node]:
        listed = operation.node.value.get("parameters", ())
        nodes = [self.child(operation.node, parameter) for parameter in listed]
        return {node.value["name"]: node for node in nodes if node.value["in"] == "query"}

    def faults(self, schema: Node, instance: Any) -> Faults:
        faults: Faults = {}
        for error in self.validator(schema).iter_errors(instance):
            steps = list(error.instance_path)
            if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required):
                steps.append(error.kind.property)
            faults[json_pointer(steps)] = error.message
            if len(faults) == _MAX_FAULTS:
                break
        return faults

    def query_values(self, operation: Operation, query: str) -> dict[str, tuple[Node, Any]]:
        """The schema and the decoded value of each parameter that the operation knows."""
        known, values = self.query_parameters(operation), {}
        for name, texts in parse_qs(query, keep_blank_values=True).items():
            if parameter := known.get(name):
                if as_json := self.bodies(parameter).get("application/json"):
                    values[name] = as_json, _json_or_text(",".join(texts))
                else:
                    schema = self.child(parameter, parameter.value["schema"])
                    values[name] = schema, self._decoded(schema, texts)
        return values

    def query_faults(self, operation: Operation, query: str) -> Faults:
        return {
            f"query: {name}": f"{pointer} {why}".strip()
            for name, (schema, value) in self.query_values(operation, query).items()
            for pointer, why in self.faults(schema, value).items()
        }

    def form_value(self, schema: Node, form: str) -> dict[str, Any]:
        fields, known = parse_qs(form, keep_blank_values=True), schema.value["properties"]
        return {
            name: self._decoded(self.child(schema, known.get(name, {})), texts)
            for name, texts in fields.items()
        }

    def validator(self, schema: Node) -> jsonschema_rs.Validator:
        # The documents are kept, so the id of a part of one stays its own.
        if id(schema.value) not in self._validators:
            definitions: dict[str, Any] = {}
            pending: list[tuple[str, Node]] = []
            root = self._as_json_schema(schema, definitions, pending)
            while pending:
                name, node = pending.pop()
                definitions[name] = self._as_json_schema(node, definitions, pending)
            self._validators[id(schema.value)] = jsonschema_rs.Draft202012Validator(
                root | {"$defs": definitions}, validate_formats=True, mask="the value"
            )
        return self._validators[id(schema.value)]

    def _decoded(self, schema: Node, texts: list[str]) -> Any:
        """A value in form style, as the JSON value that its schema describes."""
        kind, text = schema.value.get("type"), ",".join(texts)
        if kind == "array":
            item = self.child(schema, schema.value["items"])
            if text.startswith(("[", "{")):
                return _json_or_text(text if text.startswith("[") else f"[{text}]")
            return [self._decoded(item, [part]) for part in text.split(",")] if text else []
        if kind in ("integer", "number", "boolean", "object") or (not kind and text[:1] == "{"):
            return _json_or_text(text)
        return text

    def _as_json_schema(
        self, node: Node, definitions: dict[str, Any], pending: list[tuple[str, Node]]
    ) -> dict[str, Any]:
        """Translate from OpenAPI 3.0, and note each schema that is referred to in `pending`."""

        def translated(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return self._as_json_schema(Node(node.file, value), definitions, pending)

        if "$ref" in node.value:
            target = self.child(node, node.value)
            name = str(id(target.value))
            if name not in definitions:
                definitions[name] = None
                pending.append((name, target))
            return {"$ref": f"#/$defs/{name}"}
        schema = {key: value for key, value in node.value.items() if key not in _NOT_VALIDATING}
        for key, value in schema.items():
            if key in _SUBSCHEMA:
                schema[key] = translated(value)
            elif key in _SUBSCHEMAS:
                schema[key] = list(map(translated, value))
            elif key == "properties":
                schema[key] = {str(name): translated(each) for name, each in value.items()}
        return {"anyOf": [schema, {"type": "null"}]} if node.value.get("nullable") else schema

    def _document(self, file: str) -> Any:
        if file not in self._documents:
            path = self._folder / file
            try:
                self._documents[file] = _parse_yaml(path.read_bytes())
            except OSError as error:
                raise SetupError(f"cannot read the 3GPP file {path}: {error.strerror}") from error
            except (yaml.YAMLError, ValueError) as error:
                raise SetupError(
                    f"cannot read {path} as YAML: {' '.join(str(error).split())}"
                ) from error
        return self._documents[file]


def _parse_yaml(content: bytes) -> Any:
    loader = yaml.CSafeLoader(content)
    root = loader.get_single_node()
    if root is None:
        raise ValueError("it is empty")
    check_expanded_size(root)
    return loader.construct_document(root)


def _json_or_text(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
