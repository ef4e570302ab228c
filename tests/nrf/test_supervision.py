"""The NRF's heartbeat supervision, when many NFs fall silent or the NRF itself is stalled."""

import asyncio
import time
from unittest.mock import patch

import httpx

from nwdaf_sbi.types.nrf import JSON_PATCH
from tests.support.core import until
from tests.support.nrf_api import HEARTBEAT, INSTANCES, SUBSCRIPTIONS


async def test_requests_are_answered_while_many_nfs_are_suspended(core, nrf):
    silent = {await nrf.register() for _ in range(100)}
    await core.restart_nrf(heartbeat_s=1, missed_heartbeats=1.1)
    # Without a socket, the order of events depends on the event loop alone.
    http = httpx.AsyncClient(transport=httpx.ASGITransport(core.nrf_app), base_url=nrf.url)
    suspended, begun = set(), asyncio.Event()

    def on_event(event, fields):
        if event == "suspended":
            suspended.add(fields["id"])
            begun.set()

    core.nrf_app.nf.on_event.append(on_event)
    await begun.wait()
    late = max(silent)
    reply = await http.patch(
        f"{INSTANCES}/{late}", json=HEARTBEAT, headers={"content-type": JSON_PATCH}
    )
    assert reply.status_code == 204
    assert len(suspended) < 50
    await until(lambda: suspended >= silent - {late})


async def test_a_heartbeat_during_a_pass_keeps_its_nf_registered(core, nrf):
    _, _, last = [await nrf.register() for _ in range(3)]
    registry = core.nrf_app.registry
    core.nrf_app.nf.on_event.append(lambda *_: registry.heartbeat(registry.get(last), HEARTBEAT))
    await registry.supervise(time.monotonic() + 30)
    assert await nrf.found() == {last}


async def test_other_work_runs_while_many_subscriptions_expire(core, nrf):
    for _ in range(3):
        await nrf.call("POST", SUBSCRIPTIONS, {"nfStatusNotificationUri": nrf.url})
    store = core.nrf_app.nf.store
    expiring = asyncio.create_task(core.nrf_app.subscriptions.expire(time.time() + 1e9))
    await asyncio.sleep(0)
    assert store.count("status-subscription") == 2
    await expiring
    assert store.count("status-subscription") == 0


async def test_the_time_in_which_the_nrf_was_stalled_is_no_silence(core, nrf):
    nf_id = await nrf.register()
    registry, clock = core.nrf_app.registry, time.monotonic
    with patch.object(registry, "supervise", wraps=registry.supervise) as supervise:
        await until(lambda: supervise.call_count)
        with patch("time.monotonic", lambda: clock() + 40):
            passes = supervise.call_count
            await until(lambda: supervise.call_count >= passes + 2)
            assert await nrf.found() == {nf_id}
            await registry.supervise(time.monotonic() + 31)
            assert await nrf.found() == set()
