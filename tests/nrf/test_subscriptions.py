"""Status subscriptions. One subscription's notifications come in order, so the next one to arrive
also shows that none was sent in between."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from nwdaf_sbi.settings import Limits
from tests.support.core import until
from tests.support.nrf_api import (
    HEARTBEAT,
    INSTANCES,
    PLMN,
    SUBSCRIPTIONS,
    body_of,
    ml,
    refusal,
    service,
    tai,
)
from tests.support.official_schemas import check_trace


async def subscribe(core, nrf, http1=False, status=204, **attributes):
    uri, inbox = await core.inbox(status)
    body = {"nfStatusNotificationUri": uri} | attributes
    reply = await nrf.call("POST", SUBSCRIPTIONS, body, http1=http1)
    assert reply.status == 201, reply.content
    return reply, inbox


async def next_in(inbox):
    body = await asyncio.wait_for(inbox.get(), 60)
    return body["event"], body["nfInstanceUri"].rpartition("/")[2], body.get("conditionEvent")


def in_days(days):
    return (datetime.now(UTC) + timedelta(days=days)).isoformat()


def renewal(time):
    return [{"op": "replace", "path": "/validityTime", "value": time}]


async def test_follows_an_nf_through_every_change_and_a_restart(core, nrf):
    condition = {"conditionType": "NWDAF_COND", "mlAnalyticsList": [ml().wire()]}
    _, inbox = await subscribe(core, nrf, subscrCond=condition, reqNfType="NWDAF")
    await core.restart_nrf()
    client = {"nwdafInfo": {"mlAnalyticsList": [ml().wire()]}, "allowedNfTypes": ["NWDAF"]}
    await nrf.register(**client | {"allowedNfTypes": ["AMF"]})
    nf_id = await nrf.register()
    await nrf.register(nfInstanceId=nf_id, **client)
    assert await next_in(inbox) == ("NF_PROFILE_CHANGED", nf_id, "NF_ADDED")
    await nrf.call("PATCH", f"{INSTANCES}/{nf_id}", HEARTBEAT)
    await nrf.register(nfInstanceId=nf_id, **client)
    await core.nrf_app.registry.supervise(time.monotonic() + 31)
    suspension = await inbox.get()
    assert suspension["event"] == "NF_PROFILE_CHANGED"
    assert suspension["nfProfile"]["nfStatus"] == "SUSPENDED"
    await nrf.register(nfInstanceId=nf_id)
    assert await next_in(inbox) == ("NF_PROFILE_CHANGED", nf_id, "NF_REMOVED")
    other = await nrf.register(**client)
    await nrf.call("DELETE", f"{INSTANCES}/{nf_id}")
    await nrf.call("DELETE", f"{INSTANCES}/{other}")
    assert await next_in(inbox) == ("NF_REGISTERED", other, None)
    assert await next_in(inbox) == ("NF_DEREGISTERED", other, None)
    await until(lambda: core.nrf_app.nf.outbox.idle)
    assert check_trace(core.trace)["callback NotificationData"] == 5


async def test_each_condition(core, nrf):
    nf_id = "0c68c3fd-d54b-421d-880c-c588ff11dbb1"
    nwdaf = {"conditionType": "NWDAF_COND"}
    tacs = [{"plmnId": PLMN, "tacRangeList": [{"start": "000001", "end": "000003"}]}]
    cases = [
        {"nfInstanceId": nf_id},
        {"nfInstanceIdList": [nf_id.upper()]},
        {"serviceName": "a"},
        {"conditionType": "SERVICE_NAME_LIST_COND", "serviceNameList": ["a", "b"]},
        {"nfSetId": "set1"},
        {"snssaiList": [{"sst": 1}]},
        nwdaf | {"snssaiList": [{"sst": 1}]},
        nwdaf | {"analyticsIds": ["NF_LOAD"]},
        nwdaf | {"taiList": [tai("000002")]},
        nwdaf | {"taiRangeList": tacs},
    ]
    inboxes = [(await subscribe(core, nrf, subscrCond=case))[1] for case in cases]
    await nrf.register(
        sNssais=[{"sst": 2}], nwdafInfo={"nwdafEvents": ["DISPERSION"], "taiList": [tai("000004")]}
    )
    await nrf.register(
        nfInstanceId=nf_id,
        nfServices=[service("a")],
        nfSetIdList=["set1"],
        sNssais=[{"sst": 1}],
        nwdafInfo={"nwdafEvents": ["NF_LOAD"], "taiList": [tai("000002")]},
    )
    for case, inbox in zip(cases, inboxes, strict=True):
        assert await next_in(inbox) == ("NF_REGISTERED", nf_id, None), case


async def test_openairinterfaces_subscription_is_honoured_as_meant_over_http1(core, nrf):
    uri, inbox = await core.inbox()
    sent = {
        "nfStatusNotificationUri": uri.removeprefix("http://"),
        "reqNotifEvents": ["NF_REGISTERED", "NF_DEREGISTERED"],
        "subscrCond": {"NfTypeCond": {"nfType": "UPF"}},
        "validityTime": "20990531T235959",
    }
    assert (await nrf.call("POST", SUBSCRIPTIONS, sent, http1=True)).status == 201
    await nrf.register("AMF")
    upf = await nrf.register("UPF")
    await nrf.register("UPF", nfInstanceId=upf, load=5)
    await nrf.call("DELETE", f"{INSTANCES}/{upf}")
    first, version = await inbox.get(), inbox.http_versions[0]
    assert (version, first["nfProfile"]["nfType"]) == ("1.1", "UPF")
    assert await next_in(inbox) == ("NF_DEREGISTERED", upf, None)


async def test_only_the_attributes_of_interest_cause_a_notification(core, nrf):
    nf_id = await nrf.register(load=0)
    conditions = [{"monitoredAttributes": ["/nfStatus"]}, {"unmonitoredAttributes": ["/load"]}]
    picky = [(await subscribe(core, nrf, notifCondition=each))[1] for each in conditions]
    _, everything = await subscribe(core, nrf)
    for path, value in [("/load", 9), ("/nfStatus", "UNDISCOVERABLE")]:
        await nrf.call(
            "PATCH", f"{INSTANCES}/{nf_id}", [{"op": "replace", "path": path, "value": value}]
        )
    statuses = [(await inbox.get())["nfProfile"]["nfStatus"] for inbox in (*picky, everything)]
    assert statuses == ["UNDISCOVERABLE", "UNDISCOVERABLE", "REGISTERED"]


async def test_what_is_not_understood_is_refused_and_never_matches_all(core):
    nrf = await core.nrf(limits=Limits(subscriptions=1), allowed_requesters={"UDM": ["AMF"]})
    uri, _ = await core.inbox()
    for attributes, expected in [
        ({"subscrCond": {}}, (400, "OPTIONAL_IE_INCORRECT")),
        ({"subscrCond": {"nftype": "UPF"}}, (400, "OPTIONAL_IE_INCORRECT")),
        ({"subscrCond": {"nfType": ""}}, (400, "OPTIONAL_IE_INCORRECT")),
        ({"subscrCond": {"nfInstanceIdList": []}}, (400, "INVALID_MSG_FORMAT")),
        ({"subscrCond": {"conditionType": "NEF_COND"}}, (403, "SUBSCRIPTION_NOT_ALLOWED")),
        ({"subscrCond": {"nfType": "UDM"}}, (403, "SUBSCRIPTION_NOT_ALLOWED")),
        ({"validityTime": "soon"}, (400, "OPTIONAL_IE_INCORRECT")),
        ({"validityTime": in_days(-1)}, (400, "OPTIONAL_IE_INCORRECT")),
        ({"nfStatusNotificationUri": "nowhere"}, (400, "MANDATORY_IE_INCORRECT")),
    ]:
        reply = await nrf.call("POST", SUBSCRIPTIONS, {"nfStatusNotificationUri": uri} | attributes)
        assert refusal(reply) == expected, attributes
    await subscribe(core, nrf)
    assert (await nrf.call("POST", SUBSCRIPTIONS, {"nfStatusNotificationUri": uri})).status == 503


async def test_renewal_expiry_and_removal(core, nrf):
    created, _ = await subscribe(core, nrf, validityTime=in_days(1), requesterFeatures="1")
    url = created.location
    assert url.endswith(body_of(created)["subscriptionId"])
    assert (await nrf.call("PATCH", url, renewal(in_days(2)))).status == 204
    capped = await nrf.call("PATCH", url, renewal(in_days(1000)))
    assert (capped.status, body_of(capped)["validityTime"][:10] < in_days(32)) == (200, True)
    moved = [{"op": "replace", "path": "/nfStatusNotificationUri", "value": nrf.url}]
    assert refusal(await nrf.call("PATCH", url, moved)) == (403, "MODIFICATION_NOT_ALLOWED")
    assert (await nrf.call("DELETE", url)).status == 204
    assert refusal(await nrf.call("DELETE", url)) == (404, "SUBSCRIPTION_NOT_FOUND")
    short, _ = await subscribe(core, nrf, validityTime=in_days(1))
    await core.nrf_app.subscriptions.expire(time.time() + 2 * 86_400)
    assert (await nrf.call("PATCH", short.location, renewal(in_days(3)))).status == 404
    check_trace(core.trace)


async def test_a_subscriber_that_disowns_its_callback_is_dropped(core, nrf):
    created, inbox = await subscribe(core, nrf, status=404)
    await nrf.register()
    await inbox.get()
    await until(lambda: core.nrf_app.nf.outbox.idle)
    assert (await nrf.call("DELETE", created.location)).status == 404
