"""A real NRF and real NFs on loopback ports, for the tests of the NRF and of the plumbing."""

import asyncio
import json
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import pytest
from fastapi import Request, Response

from nrf.app import NrfApp
from nrf.settings import NrfSettings
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import NfApp
from nwdaf_sbi.http.client import PeerError, SbiClient
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.routing import OneOrMany, no_content, sbi_json, sbi_router
from nwdaf_sbi.http.serving import listening, serving
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client import nf_status
from nwdaf_sbi.nrf_client.registration import Registration
from nwdaf_sbi.security.authorization import authorize, caller_of
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.types.nrf import JSON_PATCH, MlAnalyticsInfo
from nwdaf_sbi.types.training import TRAINING, NwdafMLModelTrainNotif, NwdafMLModelTrainSubsc

INSTANCES = "/nnrf-nfm/v1/nf-instances"
SUBSCRIPTIONS = "/nnrf-nfm/v1/subscriptions"
TRAINING_SUBSCRIPTIONS = f"/{TRAINING}/v1/subscriptions"
PLMN = {"mcc": "001", "mnc": "01"}
HEARTBEAT = [{"op": "replace", "path": "/nfStatus", "value": "REGISTERED"}]

router = sbi_router()


@router.post(TRAINING_SUBSCRIPTIONS)
async def subscribe(subscription: NwdafMLModelTrainSubsc, request: Request) -> Response:
    authorize(request, [each.mLEvent for each in subscription.mLEventSubscs])
    request.app.callers.append(caller_of(request))
    return sbi_json(subscription, 201, location=f"{request.url}/1")


@router.post("/callbacks/training")
async def notify(notifications: OneOrMany[NwdafMLModelTrainNotif]) -> Response:
    return no_content()


def training_subscription(event="CSI_FEEDBACK"):
    return {
        "mLEventSubscs": [{"mLEvent": event, "mLEventFilter": {}}],
        "notifUri": "http://127.0.0.1/callback",
        "notifCorreId": "1",
    }


def ml(role="FL_CLIENT", event="CSI_FEEDBACK", vendors=("032473",), **more):
    entry = {"mlAnalyticsIds": [event], "flCapabilityType": role}
    return MlAnalyticsInfo.model_validate(
        entry | {"mlModelInterInfo": {"vendorList": list(vendors)}} | more
    )


def tai(tac):
    return {"plmnId": PLMN, "tac": tac}


def service(name, **more):
    return {
        "serviceInstanceId": name,
        "serviceName": name,
        "versions": [{"apiVersionInUri": "v1", "apiFullVersion": "1.0.0"}],
        "scheme": "http",
        "nfServiceStatus": "REGISTERED",
    } | more


def profile(nf_type="NWDAF", **more):
    return {
        "nfInstanceId": str(uuid.uuid4()),
        "nfType": nf_type,
        "nfStatus": "REGISTERED",
        "ipv4Addresses": ["127.0.0.1"],
    } | more


def body_of(reply):
    return json.loads(reply.content)


def refusal(reply):
    return reply.status, reply.problem.cause


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110 - what is awaited sets no event
            await asyncio.sleep(0.01)


@dataclass
class Api:
    """Calls to one NF, which return a refusal instead of raising it."""

    url: str
    client: SbiClient

    async def call(self, method, path, body=None, **options):
        url = path if "://" in path else self.url + path
        if method == "PATCH":
            options.setdefault("content_type", JSON_PATCH)
        try:
            return await self.client.call(method, url, body, **options)
        except PeerError as error:
            if error.reply is None:
                raise
            return error.reply

    async def register(self, nf_type="NWDAF", **more):
        document = profile(nf_type, **more)
        reply = await self.call("PUT", f"{INSTANCES}/{document['nfInstanceId']}", document)
        assert reply.status in (200, 201), reply.content
        return document["nfInstanceId"]

    async def search(self, target="NWDAF", requester="NWDAF", **filters):
        query = {"target-nf-type": target, "requester-nf-type": requester} | {
            name.replace("_", "-"): value if isinstance(value, str) else json.dumps(value)
            for name, value in filters.items()
        }
        encoded = urlencode(query, quote_via=quote)
        return await self.call("GET", f"/nnrf-disc/v1/nf-instances?{encoded}")

    async def found(self, *types, **filters):
        reply = await self.search(*types, **filters)
        assert reply.status == 200, reply.content
        return {each["nfInstanceId"] for each in body_of(reply)["nfInstances"]}


class Core(AsyncExitStack):
    """Everything that it starts stops with it, or earlier through `stop`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.host = Host(folder)
        self._running = {}

    def trace(self):
        return list(map(json.loads, (self.folder / "trace.jsonl").read_text().splitlines()))

    def port(self):
        return self.enter_context(reserve_port("127.0.0.1")).getsockname()[1]

    def api(self, url, security=None):
        transport = lambda http1: self.host.http_client(http1, security)  # noqa: E731
        return Api(url, SbiClient("NWDAF-test", transport, None))

    async def start(self, app):
        self._running[app] = running = await self.enter_async_context(AsyncExitStack())
        await running.enter_async_context(serving(app))
        return app

    async def stop(self, app):
        await self._running.pop(app).aclose()

    async def nrf(self, **settings):
        chosen = NrfSettings(**{"port": self.port(), "state_dir": self.folder} | settings)
        self.nrf_app = await self.start(NrfApp(chosen, self.host))
        return self.api(chosen.api_root, chosen.security)

    async def restart_nrf(self, **changes):
        settings = self.nrf_app.nf.settings
        await self.stop(self.nrf_app)
        self.nrf_app = await self.start(NrfApp(settings.model_copy(update=changes), self.host))

    def nwdaf(self, name, nrf_url, entries=(), **settings):
        """An NWDAF that offers training. It is wired, and not yet started."""
        given = {"name": name, "port": self.port(), "state_dir": self.folder, "nrf": nrf_url}
        nf = NetworkFunction("NWDAF", NfSettings(**given | settings), self.host)
        app = NfApp(nf, name, [router, nf_status.router])
        app.callers, app.status_watches = [], []
        app.registration = Registration(nf)
        app.registration.offer(TRAINING)
        app.registration.set_ml_analytics("client", list(entries))
        return app

    async def registered(self, app):
        await self.start(app)
        await asyncio.wait_for(app.nf.wait_until_ready(), 60)
        return app.nf

    async def inbox(self, status=204):
        """A callback URI, and a queue of the (HTTP version, body) pairs that it receives."""
        received = asyncio.Queue()

        async def answer(scope, receive, send):
            received.put_nowait((scope["http_version"], await Request(scope, receive).json()))
            await Response(status_code=status)(scope, receive, send)

        port = self.port()
        await self.enter_async_context(listening(answer, "127.0.0.1", port))
        return f"http://127.0.0.1:{port}/notify", received


@pytest.fixture
async def core(tmp_path):
    async with Core(tmp_path) as started:
        yield started


@pytest.fixture
async def nrf(core):
    return await core.nrf()
