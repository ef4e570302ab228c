"""Mocks of other people's NRFs, with the traits that an NF must cope with.

Each is an async context manager that yields its URL. They share no code with our NRF.
"""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qsl

import jsonpatch
import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from nwdaf_sbi.http.client import PeerError, SbiClient
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import listening
from nwdaf_sbi.http.transport import build_http_client

_INSTANCE = "/nnrf-nfm/v1/nf-instances/{nf_id}"
_SUBSCRIPTIONS = "/nnrf-nfm/v1/subscriptions"


@asynccontextmanager
async def free5gc_nrf(*, oauth2=True, public_key_file=None, port=0):
    """Drops `nwdafInfo` and `nfServiceList`, ignores FL filters and signs RS512 tokens.

    It writes the key that verifies them to `public_key_file`.
    """
    nrf = _Free5gc(oauth2)
    if public_key_file:
        pem = nrf.key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        public_key_file.write_bytes(pem)
    async with nrf.served(port) as url:
        yield url


@asynccontextmanager
async def open5gs_nrf(*, port=0):
    """Answers a registration with the changes only, keeps no `nwdafInfo` and has no tokens."""
    async with _Open5gs().served(port) as url:
        yield url


class _Nrf:
    dropped = ()

    def __init__(self):
        self.profiles, self.subscriptions, self.deliveries = {}, {}, set()
        http_client = build_http_client(http1=False)
        self.client = SbiClient("NRF-mock", lambda _: http_client, None)
        self.app = FastAPI()
        self.app.put(_INSTANCE)(self.register)
        self.app.patch(_INSTANCE)(self.update)
        self.app.delete(_INSTANCE)(self.deregister)
        self.app.get("/nnrf-disc/v1/nf-instances")(self.discover)
        self.app.post(_SUBSCRIPTIONS)(self.subscribe)
        self.app.patch(_SUBSCRIPTIONS + "/{key}")(self.renew)
        self.app.delete(_SUBSCRIPTIONS + "/{key}")(self.unsubscribe)

    @asynccontextmanager
    async def served(self, port):
        with reserve_port("127.0.0.1", port) as holder:
            port = holder.getsockname()[1]
            self.url = f"http://127.0.0.1:{port}"
            async with listening(self.app, "127.0.0.1", port):
                try:
                    yield self.url
                finally:
                    for delivery in self.deliveries:
                        delivery.cancel()

    def admit(self, request, service):
        pass

    def found(self, profile, request):
        return profile

    async def register(self, nf_id: str, request: Request):
        sent, is_new = await request.json(), nf_id not in self.profiles
        profile = {name: value for name, value in sent.items() if name not in self.dropped}
        self.profiles[nf_id] = profile
        self.notify("NF_REGISTERED" if is_new else "NF_PROFILE_CHANGED", profile)
        headers = {"Location": self.url + _INSTANCE.format(nf_id=nf_id)}
        return JSONResponse(self.answer(profile), 201 if is_new else 200, headers)

    async def update(self, nf_id: str, request: Request):
        self.admit(request, "nnrf-nfm")
        profile = jsonpatch.apply_patch(_known(self.profiles, nf_id), await request.json())
        self.profiles[nf_id] = profile
        return Response(status_code=204)

    async def deregister(self, nf_id: str, request: Request):
        self.admit(request, "nnrf-nfm")
        self.notify("NF_DEREGISTERED", _known(self.profiles, nf_id))
        del self.profiles[nf_id]
        return Response(status_code=204)

    async def discover(self, request: Request):
        self.admit(request, "nnrf-disc")
        asked = request.query_params
        matches = [
            self.found(profile, request)
            for nf_id, profile in self.profiles.items()
            if profile["nfType"] == asked["target-nf-type"]
            and asked.get("target-nf-instance-id", nf_id) == nf_id
            and ("service-names" not in asked or _offers(profile, asked["service-names"]))
        ]
        return {"validityPeriod": 100, "nfInstances": matches or None}

    async def subscribe(self, request: Request):
        self.admit(request, "nnrf-nfm")
        key = uuid.uuid4().hex
        self.subscriptions[key] = await request.json() | {"subscriptionId": key}
        headers = {"Location": f"{self.url}{_SUBSCRIPTIONS}/{key}"}
        return JSONResponse(self.subscriptions[key], 201, headers)

    async def renew(self, key: str, request: Request):
        self.admit(request, "nnrf-nfm")
        _known(self.subscriptions, key)
        return Response(status_code=204)

    async def unsubscribe(self, key: str, request: Request):
        self.admit(request, "nnrf-nfm")
        _known(self.subscriptions, key)
        del self.subscriptions[key]
        return Response(status_code=204)

    def notify(self, event, profile):
        uri = self.url + _INSTANCE.format(nf_id=profile["nfInstanceId"])
        body = {"event": event, "nfInstanceUri": uri}
        if event != "NF_DEREGISTERED":
            body["nfProfile"] = profile
        for subscription in self.subscriptions.values():
            if _offers(profile, subscription["subscrCond"]["serviceName"]):
                delivery = self.deliver(subscription["nfStatusNotificationUri"], body)
                self.deliveries.add(asyncio.create_task(delivery))

    async def deliver(self, url, body):
        with suppress(PeerError):
            await self.client.call("POST", url, body)


class _Free5gc(_Nrf):
    dropped = ("nwdafInfo", "nwdafInfoList", "nfServiceList", "vendorId")

    def __init__(self, oauth2):
        super().__init__()
        self.oauth2, self.id = oauth2, str(uuid.uuid4())
        self.key = rsa.generate_private_key(65537, 2048)
        self.app.post("/oauth2/token")(self.issue_token)

    def answer(self, profile):
        return profile | {"customInfo": {"oauth2": self.oauth2}}

    def admit(self, request, service):
        if not self.oauth2:
            return
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            claims = jwt.decode(token, self.key.public_key(), ["RS512"], audience=["NRF", self.id])
        except jwt.PyJWTError as error:
            raise HTTPException(401, str(error)) from error
        if service not in claims["scope"].split():
            raise HTTPException(401, "wrong scope")

    async def issue_token(self, request: Request):
        form = dict(parse_qsl((await request.body()).decode()))
        target = form.get("targetNfInstanceId")
        ids = [form["nfInstanceId"], *([target] if target else [])]
        if not all(each in self.profiles and uuid.UUID(each).version == 4 for each in ids):
            return JSONResponse({"error": "invalid_client"}, 400)
        if target and not _offers(self.profiles[target], form["scope"]):
            return JSONResponse({"error": "invalid_scope"}, 400)
        claims = {
            "iss": self.id,
            "sub": form["nfInstanceId"],
            "aud": [target or form["targetNfType"]],
            "scope": form["scope"],
            "exp": int(time.time()) + 1000,
            "jti": str(uuid.uuid4()),
        }
        token = jwt.encode(claims, self.key, "RS512")
        return {"access_token": token, "token_type": "Bearer", "expires_in": 1000}


class _Open5gs(_Nrf):
    dropped = ("nwdafInfo", "nwdafInfoList", "nfInstanceName", "vendorId")

    def answer(self, profile):
        kept = {name: profile[name] for name in ("nfInstanceId", "nfType", "nfStatus")}
        return kept | {"heartBeatTimer": 10, "nfProfileChangesInd": True}

    def found(self, profile, request):
        as_map = int(request.query_params.get("requester-features", "0"), 16) & 0x20
        left_out = "nfServices" if as_map else "nfServiceList"
        return {name: value for name, value in profile.items() if name != left_out}


def _known(resources, key):
    if key not in resources:
        raise HTTPException(404)
    return resources[key]


def _offers(profile, names):
    return any(each["serviceName"] in names.split(",") for each in profile.get("nfServices", ()))
