"""Waiting behind the other clients of a process does not make a client late."""

import asyncio
import threading

from nwdaf_server.core import exchange
from tests.support.foreign_client import VENDOR
from tests.support.mtlf import Mtlf


async def test_a_client_says_that_it_waits_for_the_compute_thread(fl_core):
    mtlf = await Mtlf().meet(fl_core, await fl_core.start("client"))
    await mtlf.subscribe(mlCorreId="fl")
    free = threading.Event()
    other_client = asyncio.create_task(fl_core.host.compute(free.wait))
    try:
        await mtlf.patch(roundInd=1, mLModelInfos=mtlf.models, mLTrainRepInfo={"maxResTime": 1})
        notif = await mtlf.inbox.get()
    finally:
        free.set()
    await other_client
    assert notif["delayEventNotif"] == {"delayEventInd": True, "delayCause": "NEED_MORE_TIME"}
    assert notif["statusReport"][VENDOR]["queued"] is True


def test_a_queued_client_gets_more_time_for_as_long_as_others_answer():
    state = exchange.begin(1, "abcz", 0, deadline_s=10, max_extensions=1)
    queued = exchange.Delayed("z", 1, None, queued=True)
    for now, client in ((7, "a"), (14, "b"), (21, "c")):
        state, _ = exchange.step(state, exchange.Checked(client), now)
        state, effects = exchange.step(state, queued, now)
        assert effects == [exchange.Extend("z", 10)]
    # The queue no longer moves, so only the ordinary extension is left.
    state, effects = exchange.step(state, queued, 28)
    assert effects == [exchange.Extend("z", 13)]
    assert exchange.step(state, queued, 37) == (state, [])
    assert exchange.step(state, exchange.Tick(), 41)[1] == [exchange.Skip("z")]
