"""The trace keeps the secrets of peers that are not nwdaf-fl."""

import asyncio
import json

import pytest
from fastapi import FastAPI, Response

from nwdaf_sbi.telemetry.peer_secrets import hide_peer_secrets

PEER = "https://peer.example"


async def test_a_strangers_callback_is_used_but_not_recorded(fl_core):
    stranger, called = FastAPI(), asyncio.Event()

    @stranger.post("/hooks/SECRET-path")
    async def callback():
        called.set()
        return Response(status_code=204, headers={"set-cookie": "id=SECRET-cookie"})

    root = (await fl_core.serve(stranger)).replace("//", "//me:SECRET-login@")
    callback_url = f"{root}/hooks/SECRET-path?token=SECRET-query"
    http = await fl_core.http()
    reply = await http.post(
        f"{fl_core.nrf_url}/nnrf-nfm/v1/subscriptions",
        json={"nfStatusNotificationUri": callback_url},
        headers={"authorization": "Basic SECRET-password", "x-api-key": "SECRET-key"},
    )
    await fl_core.start("udm")
    await called.wait()
    while not (notified := [each for each in fl_core.trace if each["from"] == "nrf"]):
        await http.get(f"{fl_core.nrf_url}/healthz")

    (subscribed,) = (each for each in fl_core.trace if each["from"] == "external")
    assert subscribed["request"]["body"]["nfStatusNotificationUri"] == notified[0]["url"]
    recorded = (fl_core.folder / "trace.jsonl").read_text()
    assert "SECRET" not in recorded
    assert reply.json()["subscriptionId"] not in recorded


def hidden(**members):
    return json.loads(hide_peer_secrets(json.dumps(members, separators=(",", ":"))))


@pytest.mark.parametrize(
    ("member", "value", "kept"),
    [
        ("url", f"{PEER}/nnwdaf-mlmodeltraining/v1/subscriptions/SECRET", "/v1/subscriptions/"),
        ("url", f"{PEER}/nnwdaf-callback/v1/SECRET", PEER),
        ("url", "https://me:SECRET@peer.example/nnrf-disc/v1/nf-instances", "/nf-instances"),
        ("location", "/nudm-sdm/v2/imsi-1/sdm-subscriptions/SECRET", "/sdm-subscriptions/"),
        ("mLModelUrl", f"{PEER}/bucket/model?signature=SECRET", PEER),
        ("mLModelUrl", f"{PEER}/SECRET?token=hidden0123abcd", PEER),
        ("notifUri", f'{PEER}/"SECRET\\', PEER),
        ("access_token", "SECRET", "hidden"),
        ("body", "client_secret=SECRET&scope=nnrf-disc", "&scope=nnrf-disc"),
    ],
)
def test_only_the_harmless_part_is_kept(member, value, kept):
    shown = hidden(**{member: value})[member]
    assert (kept in shown, "SECRET" in shown) == (True, False)


@pytest.mark.parametrize(
    "path",
    [
        "/nnrf-disc/v1/nf-instances?target-nf-type=NWDAF",
        "/nnwdaf-analyticsinfo/v1/analytics?event-id=NF_LOAD",
        "/nnwdaf-eventssubscription/v1/subscriptions",
        "/oauth2/token",
    ],
)
def test_standard_paths_stay_readable(path):
    assert hidden(url=PEER + path) == {"url": PEER + path}
