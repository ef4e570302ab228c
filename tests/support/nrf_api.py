"""Requests to an NRF or NWDAF, and a client that sends them."""

import json
import uuid
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from nwdaf_sbi.http.client import PeerError, SbiClient
from nwdaf_sbi.types.nrf import JSON_PATCH, MlAnalyticsInfo
from nwdaf_sbi.types.training import TRAINING

INSTANCES = "/nnrf-nfm/v1/nf-instances"
SUBSCRIPTIONS = "/nnrf-nfm/v1/subscriptions"
TRAINING_SUBSCRIPTIONS = f"/{TRAINING}/v1/subscriptions"
PLMN = {"mcc": "001", "mnc": "01"}
HEARTBEAT = [{"op": "replace", "path": "/nfStatus", "value": "REGISTERED"}]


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
