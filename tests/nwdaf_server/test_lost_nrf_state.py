"""An NRF restarts without its state while a training is under way."""

import asyncio

from tests.support.core import until


async def test_a_newcomer_is_found_and_nobody_is_dropped(core):
    nrf = await core.start("nrf")
    await core.start("client", "a", heartbeat_s=1)
    await core.start("client", "slow to register again", heartbeat_s=60)
    held, go_on = asyncio.Event(), asyncio.Event()

    async def gate(round):
        if round == 2:
            held.set()
            await go_on.wait()
        return False

    server = await core.start("server", None, gate, heartbeat_s=1)
    training = asyncio.ensure_future(core.result(max_rounds=2))
    await held.wait()
    await core.stop(nrf)
    nrf = await core.start("nrf", state_dir=core.folder / "empty")
    await core.start("client", "newcomer")

    def subscribed_again():
        posts = [e for e in core.trace if e["url"].endswith("nnrf-nfm/v1/subscriptions")]
        return sum(each.get("status") == 201 for each in posts) == 2

    await until(lambda: subscribed_again() and server.processes.directory.watch.active)
    go_on.set()
    await training
    clients = core.events("round_finished", round=2)[0]["clients"]
    assert clients == ["a", "newcomer", "slow to register again"]
