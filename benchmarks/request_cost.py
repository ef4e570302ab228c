"""CPU time of a request inside an NF, with the direct handler and with FastAPI's own.

The app is called without a socket, and the two variants take turns. The training routes are the
real ones, with endpoints that do nothing, so their figures are the cost of the framework alone.
"""

import asyncio
import functools
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import Response
from starlette.routing import BaseRoute
from starlette.types import Message

from benchmarks.nrf_discovery import profile, query
from nrf.app import NrfApp
from nrf.settings import NrfSettings
from nwdaf_client.api.training import router as training
from nwdaf_sbi.http.routing import SbiRoute, no_content
from nwdaf_sbi.settings import Limits
from nwdaf_sbi.types.nrf import JSON_PATCH
from nwdaf_server.api.training import callbacks

INSTANCES = "/nnrf-nfm/v1/nf-instances"
REPEATS = 15
REQUESTS = 200


class FastApiRoute(SbiRoute):
    use_direct_handler = False


@dataclass
class Call:
    method: str
    path: str
    body: str = ""
    content_type: str = "application/json"
    query: str = ""

    async def send_to(self, app: NrfApp) -> None:
        async def receive() -> Message:
            return {"type": "http.request", "body": self.body.encode()}

        async def send(message: Message) -> None:
            assert message.get("status", 200) < 300, (self, message)

        scope = {
            "type": "http",
            "http_version": "2",
            "method": self.method,
            "path": self.path,
            "query_string": self.query.encode(),
            "headers": [(b"content-type", self.content_type.encode())],
        }
        await app(scope, receive, send)


def doing_nothing(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(endpoint)
    async def answer(**arguments: Any) -> Response:
        return no_content()

    return answer


def routes_of(app: NrfApp, route_class: type[SbiRoute]) -> list[BaseRoute]:
    routes: list[BaseRoute] = []
    for route in (*app.routes, *training.routes, *callbacks.routes):
        if isinstance(route, SbiRoute):
            endpoint = route.endpoint if route in app.routes else doing_nothing(route.endpoint)
            routes.append(route_class(route.path, endpoint, methods=route.methods))
    return routes


def calls(nf_id: str) -> dict[str, Call]:
    heartbeat = json.dumps([{"op": "replace", "path": "/nfStatus", "value": "REGISTERED"}])
    notification = json.dumps({"notifCorreId": "a", "statusReport": {}})
    merge_patch = "application/merge-patch+json"
    return {
        "heartbeat": Call("PATCH", f"{INSTANCES}/{nf_id}", heartbeat, JSON_PATCH),
        "discovery": Call("GET", "/nnrf-disc/v1/nf-instances", query=query(1, nf_id)),
        "training PATCH": Call("PATCH", f"{training.prefix}/a", '{"roundInd": 2}', merge_patch),
        "training notification": Call("POST", f"{callbacks.prefix}/a/a/a", notification),
    }


async def main(folder: Path) -> None:
    app = NrfApp(NrfSettings(state_dir=folder, limits=Limits(requests_per_s=10**6)))
    for document in map(profile, range(100)):
        nf_id = document["nfInstanceId"]
        await Call("PUT", f"{INSTANCES}/{nf_id}", json.dumps(document)).send_to(app)
    variants = {"direct": routes_of(app, SbiRoute), "FastAPI": routes_of(app, FastApiRoute)}
    print(f"{'CPU us a request':24}" + "".join(f"{variant:>9}" for variant in variants))
    for name, call in calls(nf_id).items():
        cpu_us = defaultdict(list)
        for _ in range(REPEATS):
            for variant, routes in variants.items():
                app.router.routes[:] = routes
                started = time.thread_time()
                for _ in range(REQUESTS):
                    await call.send_to(app)
                cpu_us[variant].append(1e6 * (time.thread_time() - started) / REQUESTS)
        print(f"{name:24}" + "".join(f"{statistics.median(us):9.0f}" for us in cpu_us.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
