"""The clients of one process share a port, and are still told apart."""

from collections import Counter
from urllib.parse import urlsplit

import pytest

from benchmarks.harness.runs import LINE_TASK, run_scenario
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.settings import Limits
from nwdaf_testbed.launcher.plan import plan
from nwdaf_testbed.scenario.loading import scenario_from
from tests.support.nrf_api import TRAINING_SUBSCRIPTIONS, body_of, training_subscription
from tests.support.official_schemas import check_trace


def test_clients_share_a_port_unless_they_need_their_own(tmp_path):
    with reserve_port("127.0.0.1") as holder:
        scenario = {
            "task": LINE_TASK,
            "processes": 1,
            "consumer": {"max_rounds": 3},
            "clients": [
                {"name": "site", "count": 4},
                {"name": "fixed", "port": holder.getsockname()[1]},
            ],
            "events": [
                {"at_round": 2, "nf": "site-3", "action": "leave"},
                {"at_round": 3, "nf": "site-3", "action": "join"},
                {"at_round": 2, "nf": "site-4", "action": "restart"},
            ],
        }
        run = run_scenario(scenario, tmp_path)
    urls = run.events("core_ready")[0]["urls"]
    clients = {name for name in urls if name.startswith(("site", "fixed"))}
    ports = Counter(urlsplit(url).port for url in urls.values())
    sharing = {name for name, url in urls.items() if ports[urlsplit(url).port] > 1}
    assert sharing == {"site-1", "site-2", "site-3"}
    assert set(run.clients_by_round[0]) == set(run.clients_by_round[2]) == clients
    owners = {event["url"]: event["nf"] for event in run.events("started")}
    assert len(owners) == len(urls) + 1
    for message in run.trace:
        (owner,) = [name for url, name in owners.items() if message["url"].startswith(f"{url}/")]
        assert message["to"] == owner
    check_trace(run.trace)


@pytest.mark.parametrize(
    ("more", "count", "with_consumers", "shared"),
    [
        ({}, 2, True, True),
        ({"security": True}, 2, True, False),
        ({"nrf": {"url": "http://127.0.0.1:1"}}, 2, True, False),
        ({"server": {"external": True}}, 2, True, False),
        ({}, 2, False, False),
        ({}, 10_000, False, True),
    ],
)
def test_which_runs_share_ports(tmp_path, more, count, with_consumers, shared):
    content = {"task": LINE_TASK, "clients": [{"name": "site", "count": count}]} | more
    nfs = plan(scenario_from(content, tmp_path), tmp_path, with_consumers=with_consumers)
    assert sum(nf.shares_port for nf in nfs.values()) == shared * count


def test_the_rate_limit_grows_with_the_nfs_that_share_an_address(tmp_path):
    content = {"task": LINE_TASK, "clients": [{"name": "site", "count": 10_000}]}
    nfs = plan(scenario_from(content, tmp_path), tmp_path, with_consumers=True)
    for name in ("nrf", "server"):
        assert Limits(**nfs[name].settings["limits"]).requests_per_s > 4 * len(nfs)


async def test_an_nf_on_its_own_serves_under_its_prefix(fl_core):
    app = await fl_core.start("client", api_prefix="site")
    api = fl_core.api(app.nf.api_root)
    (profile,) = body_of(await fl_core.api(fl_core.nrf_url).search())["nfInstances"]
    assert profile["nfServices"][0]["apiPrefix"] == "/site"
    subscription = training_subscription(app.nf.settings.task.build().analytics_id)
    created = await api.call("POST", TRAINING_SUBSCRIPTIONS, subscription)
    assert created.location.startswith(api.url + TRAINING_SUBSCRIPTIONS)
    assert (await api.call("DELETE", created.location)).status == 204
    assert fl_core.trace[-1]["url"].startswith(api.url + TRAINING_SUBSCRIPTIONS)
    assert body_of(await api.call("GET", "/openapi.json"))["servers"] == [{"url": "/site"}]
    absent = await api.call("GET", f"{api.url}-2/healthz")
    assert (absent.status, absent.problem.detail) == (503, "no NF is running under this apiPrefix")


@pytest.mark.parametrize(
    ("count", "nrf", "period"), [(1000, {}, 10), (10_000, {}, 100), (2000, {"heartbeat_s": 3}, 3)]
)
def test_the_default_heartbeat_period_grows_with_the_clients(tmp_path, count, nrf, period):
    content = {"task": LINE_TASK, "clients": [{"name": "site", "count": count}], "nrf": nrf}
    nfs = plan(scenario_from(content, tmp_path), tmp_path, with_consumers=True)
    assert {nf.settings["heartbeat_s"] for nf in nfs.values()} == {period}


def test_many_clients_register_without_a_notification_each(tmp_path):
    scenario = {
        "task": LINE_TASK,
        "server": {"clients_per_round": 2},
        "consumer": {"max_rounds": 1},
        "clients": [{"name": "site", "count": 201}],
    }
    run = run_scenario(scenario, tmp_path)
    assert len(run.events("client_joined")) == 201
    assert not [each for each in run.trace if (each["from"], each["to"]) == ("nrf", "server")]
