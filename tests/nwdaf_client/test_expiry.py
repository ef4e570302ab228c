"""A client's places are not held for ever by servers that never unsubscribe."""

import pytest

from tests.support.core import until
from tests.support.mtlf import Mtlf
from tests.support.times import hence


def ending_at(attribute, moment):
    """The arguments of `Mtlf.subscribe`."""
    return {"event" if attribute == "expiryTime" else "eventReq": {attribute: moment}}


@pytest.mark.parametrize("attribute", ["expiryTime", "monDur"])
async def test_a_subscription_ends_at_the_stated_time(fl_core, attribute):
    client = await fl_core.start("client", max_processes=1)
    mtlf = await Mtlf().meet(fl_core, client)
    for bad in (hence(-1), "tomorrow", "2999-01-01T00:00:00", 7):
        problem = (await mtlf.subscribe(**ending_at(attribute, bad))).json()
        assert problem["status"] == 400
        assert problem["invalidParams"][0]["param"].endswith(attribute)
    assert (await mtlf.subscribe(**ending_at(attribute, hence(0.5)))).status_code == 201
    await until(lambda: not len(client.training.subscriptions))
    assert (await mtlf.patch(roundInd=1)).status_code == 404
    assert (await mtlf.subscribe()).status_code == 201


async def test_a_silent_server_gives_its_place_to_a_new_one(fl_core):
    client = await fl_core.start("client", max_processes=1, max_silence_s=1e-6)
    silent, new = [await Mtlf().meet(fl_core, client) for _ in range(2)]
    await silent.subscribe()
    assert (await silent.patch(skipFlInd=True)).status_code == 204, "nobody needs its place yet"
    assert (await new.subscribe()).status_code == 201
    assert (await silent.patch(skipFlInd=True)).status_code == 404
