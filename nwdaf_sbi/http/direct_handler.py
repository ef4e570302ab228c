"""Calls a simple endpoint without FastAPI's dependency solver.

The solver costs more than the NRF's own work on a heartbeat: see benchmarks/request_cost.py.
This module reads FastAPI's undocumented `dependant` and `body_field`. A test compares its answers
with those of FastAPI's own handler.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def direct_handler(route: APIRoute) -> Handler | None:
    """None unless the endpoint takes only its request, path and body, and returns a Response."""
    endpoint = route.endpoint
    signature = inspect.signature(endpoint)
    request_name = route.dependant.request_param_name
    path_fields = route.dependant.path_params
    body_fields = [route.body_field] if route.body_field else []
    if not (
        request_name
        and len(signature.parameters) == 1 + len(path_fields) + len(body_fields)
        and route.dependant.body_params == body_fields
        and not route.dependant.dependencies
        and signature.return_annotation is Response
        and inspect.iscoroutinefunction(endpoint)
    ):
        return None

    async def handle(request: Request) -> Response:
        arguments: dict[str, Any] = {request_name: request}
        errors = []
        for field in path_fields:
            sent = request.path_params[field.alias]
            arguments[field.name], found = field.validate(sent, loc=("path", field.alias))
            errors += found
        for field in body_fields:
            sent = await request.json()
            arguments[field.name], found = field.validate(sent, loc=("body",))
            errors += found
        if errors:
            raise RequestValidationError(errors)
        response: Response = await endpoint(**arguments)
        return response

    return handle
