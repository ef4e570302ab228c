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
    # The queue no longer moves. The wait is free until the job ahead must have been abandoned.
    for now in (28, 35, 42, 49):
        state, effects = exchange.step(state, queued, now)
        assert effects == [exchange.Extend("z", 10)]
    state, effects = exchange.step(state, queued, 56)
    assert effects == [exchange.Extend("z", 13)]
    assert exchange.step(state, queued, 65) == (state, [])
    assert exchange.step(state, exchange.Tick(), 69)[1] == [exchange.Skip("z")]


async def test_a_client_whose_training_hangs_makes_no_other_one_miss(fl_core):
    free, running, calls = threading.Event(), asyncio.Event(), []
    loop = asyncio.get_running_loop()

    def hang():
        calls.append(None)
        loop.call_soon_threadsafe(running.set)
        free.wait()

    def wrap(is_stuck):
        def wrapped(trainer):
            train = trainer.train

            async def ordered(*arguments):
                await (fl_core.host.compute(hang) if is_stuck else running.wait())
                return await train(*arguments)

            trainer.train = ordered
            return trainer

        return wrapped

    await fl_core.start("server", round_deadline_s=1, max_extensions=0, wait_for_clients_s=0)
    for name in ("stuck", "a", "b"):
        await fl_core.start("client", name, wrap(name == "stuck"))
    try:
        async with asyncio.timeout(20):
            result = await fl_core.result(max_rounds=2)
    finally:
        free.set()
    assert result.outcome == "max_rounds"
    assert {each["client"] for each in fl_core.events("client_missed")} == {"stuck"}
    assert len(calls) == 1
