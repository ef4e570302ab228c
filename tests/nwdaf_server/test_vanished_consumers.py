"""Consumers that never unsubscribe must not keep the server's places for processes."""

import pytest

from nwdaf_sbi.http.serving import listening
from nwdaf_server.provision import reclaiming
from tests.support.core import Inbox, until
from tests.support.provision_api import PATH, subscription
from tests.support.times import hence


def for_slice(uri, sst, event=None, **rest):
    return subscription(uri, {"mLEventFilter": {"snssais": [{"sst": sst}]}} | (event or {}), **rest)


async def start(core, **settings):
    defaults = {"data": {}, "max_rounds": 1, "max_processes": 1}
    server = await core.start("server", **defaults | settings)
    return server, server.nf.api_root + PATH, await core.http()


async def served_and_gone(core, http, url, **rest):
    """A consumer gets its model and stops listening. Returns its port, subscription and model."""
    port, inbox = core.free_port(), Inbox(204)
    async with listening(inbox, "127.0.0.1", port):
        created = await http.post(url, json=for_slice(f"http://127.0.0.1:{port}/", 1, **rest))
        model = (await inbox.get())[0]["eventNotifs"][0]["mLFileAddr"]["mLModelUrl"]
    return port, created.headers["location"], model


async def test_a_vanished_consumer_loses_its_place_also_after_a_restart(fl_core):
    server, url, http = await start(fl_core)
    _, location, model = await served_and_gone(fl_core, http, url)
    uri, inbox = await fl_core.inbox()
    assert (await http.post(url, json=for_slice(uri, 2))).status_code == 503, "it may be restarting"
    await fl_core.stop(server)
    _, url, http = await start(fl_core, port=server.nf.settings.port, consumer_patience_s=0.001)
    assert (await http.get(model)).status_code == 200, "nobody needs the place yet"
    assert (await http.post(url, json=for_slice(uri, 2))).status_code == 201
    await inbox.get()
    assert (await http.delete(location)).status_code == 404


async def test_two_outages_days_apart_are_not_one_long_outage(fl_core, monkeypatch):
    _, url, http = await start(fl_core, consumer_patience_s=100)
    await served_and_gone(fl_core, http, url)
    uri, _ = await fl_core.inbox()
    now, days = reclaiming.steady_time(), 3 * 24 * 3600
    for later_s, status in [(0, 503), (days, 503), (days + 60, 503), (days + 120, 201)]:
        monkeypatch.setattr(reclaiming, "steady_time", lambda at=now + later_s: at)
        assert (await http.post(url, json=for_slice(uri, 2))).status_code == status


@pytest.mark.parametrize(("answer", "status"), [(204, 503), (404, 201)])
async def test_a_consumer_that_is_back_keeps_its_place_unless_it_has_forgotten(
    fl_core, answer, status
):
    _, url, http = await start(fl_core, consumer_patience_s=0.001)
    port, *_ = await served_and_gone(fl_core, http, url)
    uri, _ = await fl_core.inbox()
    async with listening(Inbox(answer), "127.0.0.1", port):
        assert (await http.post(url, json=for_slice(uri, 2))).status_code == status


async def test_a_one_time_subscription_that_was_served_gives_way(fl_core):
    _, url, http = await start(fl_core, limits={"subscriptions": 1})
    await served_and_gone(fl_core, http, url, eventReq={"notifMethod": "ONE_TIME"})
    uri, _ = await fl_core.inbox()
    assert (await http.post(url, json=for_slice(uri, 1))).status_code == 201


@pytest.mark.parametrize("attribute", ["expiryTime", "monDur"])
async def test_a_subscription_expires_and_its_model_stays(fl_core, attribute):
    def ending_in(seconds):
        return {"event" if attribute == "expiryTime" else "eventReq": {attribute: hence(seconds)}}

    server, url, http = await start(fl_core)
    port, location, model = await served_and_gone(fl_core, http, url)
    uri = f"http://127.0.0.1:{port}/"
    assert (await http.put(location, json=for_slice(uri, 1, **ending_in(-1)))).status_code == 400
    assert (await http.put(location, json=for_slice(uri, 1, **ending_in(0.5)))).status_code == 200
    await until(lambda: not len(server.provision.subscriptions))
    assert (await http.get(model)).status_code == 200
    assert (await http.post(url, json=for_slice(uri, 2))).status_code == 201
