"""Time in which the server is stalled does not count against its clients."""

import time

from tests.support.foreign_client import ForeignClient


async def test_a_stalled_server_blames_no_client(fl_core):
    stalls = [2.5]

    def stall(notif, request):
        if stalls:
            time.sleep(stalls.pop())  # It blocks the event loop that the server runs in.
        return [notif]

    await fl_core.start("server", round_deadline_s=2, heartbeat_s=60)
    for name in "ab":
        await ForeignClient(name, answer=stall).join(fl_core)
    assert (await fl_core.result(max_rounds=1)).outcome == "max_rounds"
    assert not stalls
    assert not fl_core.events("client_missed")
