"""Each consumer's request is served as it was made."""

import asyncio

import pytest

import fl_consumer
from benchmarks.harness.runs import LINE_TASK
from nwdaf_testbed.scenario.loading import load_scenario

PRIVACY = {"clipping_norm": 1, "noise_multiplier": 1}


def test_the_servers_default_limit_covers_the_longest_request_of_a_scenario(tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(
        "task: {name: synthetic}\nclients: [{name: site, count: 2}]\n"
        "consumer: {max_rounds: 150}\nother_consumers: [{name: second, max_rounds: 200}]\n"
    )
    assert load_scenario(path, []).server.max_rounds == 200
    assert load_scenario(path, ["server.max_rounds=20"]).server.max_rounds == 20


@pytest.fixture
async def anlf(fl_core):
    for name in "ab":
        await fl_core.start("client", name)
    await fl_core.start("server", max_rounds=50)
    async with fl_consumer.connect(fl_core.nrf_url, task=LINE_TASK) as connected:
        yield connected


async def ending(subscription):
    return (await asyncio.wait_for(subscription.model(), 20)).progress


async def test_a_change_keeps_what_it_does_not_name(anlf):
    subscription = await anlf.subscribe(max_rounds=1, target=0.7)
    await ending(subscription)
    await subscription.change(max_rounds=50)
    reached = await ending(subscription)
    assert reached.outcome == "target_reached"
    await subscription.change(max_rounds=reached.round + 2, target=None)
    assert (await ending(subscription)).round == reached.round + 2


async def test_a_change_to_the_same_request_keeps_its_result(anlf):
    subscription = await anlf.subscribe(max_rounds=1)
    first = await ending(subscription)
    await subscription.change(max_rounds=1)
    assert await ending(subscription) == first


async def test_a_refused_change_is_not_sent_again(anlf, fl_core):
    await fl_core.start("server", "private", differential_privacy=PRIVACY)
    subscription = await anlf.subscribe(max_rounds=1, mtlf="private")
    await ending(subscription)
    for refused in ({"target": 0.5}, {"max_rounds": 0}):
        with pytest.raises(fl_consumer.ProvisionError, match="cannot change"):
            await subscription.change(**refused)
        assert (await subscription.ask()).outcome == "max_rounds"


async def test_two_equal_subscriptions_of_one_consumer_are_independent(anlf):
    first, second = await anlf.subscribe(max_rounds=2), await anlf.subscribe(max_rounds=2)
    first.close()
    assert (await ending(second)).round == 2


async def test_a_limit_that_the_server_cuts_is_named(anlf, fl_core):
    await fl_core.start("server", "strict", max_rounds=2)
    reason = (await ending(await anlf.subscribe(max_rounds=5, mtlf="strict"))).reason
    assert "the server's limit of 2 rounds" in reason
