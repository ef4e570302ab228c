"""A client that is unavailable or slow for a moment loses nothing, and harms no other."""

import asyncio
from collections import Counter

import pytest
from fastapi import Response

from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_sbi.storage.store import Message
from nwdaf_server.clients import exchange_runner
from nwdaf_server.clients.round_numbers import RoundNumbers
from nwdaf_server.clients.slots import Slots
from nwdaf_server.core.round import RoundRequest
from tests.support.core import Inbox, until
from tests.support.foreign_client import ForeignClient


class BrieflyUnavailable(ForeignClient):
    """Answers 503 to the requests that `failing` lists by method and number."""

    def __init__(self, name, failing):
        super().__init__(name)
        self.failing, self.counts, self.methods = failing, Counter(), []

    def app(self):
        working = super().app()

        async def app(scope, receive, send):
            self.methods.append(method := scope.get("method"))
            self.counts[method] += 1
            fails = self.counts[method] in self.failing.get(method, ())
            await (Response(status_code=503) if fails else working)(scope, receive, send)

        return app


@pytest.mark.parametrize(
    "failing", [{"PATCH": (2, 3, 4)}, {"PATCH": (2, 3, 4), "POST": (2, 3, 4)}, {"GET": (2,)}]
)
async def test_a_passing_503_does_not_end_the_subscription(fl_core, failing):
    await fl_core.start("server", max_misses=1, rest_rounds=1)
    for name in "ab":
        await ForeignClient(name).join(fl_core)
    client = await BrieflyUnavailable("c", failing).join(fl_core)
    await fl_core.result(max_rounds=5)
    await client.unsubscribed.wait()
    assert "DELETE" not in client.methods[:-1]
    assert "c" in fl_core.events("round_finished")[-1]["clients"]
    assert {each["reason"] for each in fl_core.events("client_left_out")} <= {"unreachable"}


@pytest.mark.parametrize("declines", [True, False])
async def test_a_delayed_unsubscription_ends_the_old_subscription_only(fl_core, declines):
    class Dropped(ForeignClient):
        """It refuses its first round, and takes no DELETE until it is prepared again."""

        posts = 0

        def app(self):
            working = super().app()

            async def app(scope, receive, send):
                method, answer = scope.get("method"), working
                self.posts += method == "POST"
                if self.posts == 1 and method != "POST":
                    answer = Response(status_code=503 if method == "DELETE" else 400)
                elif self.posts > 1 and method == "POST" and declines:
                    answer = Response(status_code=403)
                await answer(scope, receive, send)

            return app

    ended_early = []

    async def gate(round):
        ended_early.append(client.unsubscribed.is_set())
        return False

    await fl_core.start("server", hook=gate, max_misses=1, rest_rounds=1)
    for name in "ab":
        await ForeignClient(name).join(fl_core)
    client = await Dropped("c").join(fl_core)
    await fl_core.result(max_rounds=4)
    await asyncio.wait_for(client.unsubscribed.wait(), 20)
    assert client.posts > 1
    assert declines or not any(ended_early)
    assert ("c" in fl_core.events("round_finished")[-1]["clients"]) != declines


async def test_a_message_held_between_attempts_waits_for_its_release(fl_core, monkeypatch):
    nf = (await fl_core.start("server")).nf
    inbox = Inbox(503)
    url = await fl_core.serve(inbox)

    def withdraw_during_the_wait(state):
        with nf.store.transaction() as transaction:
            transaction.hold_queue("queue")
        return 0

    monkeypatch.setattr(
        "nwdaf_sbi.http.retries.wait_exponential", lambda **_: withdraw_during_the_wait
    )
    with nf.store.transaction() as transaction:
        transaction.send("queue", Message(method="POST", url=url, body={}))
    await until(lambda: inbox.qsize() and nf.outbox.idle)
    assert inbox.qsize() == 1
    assert not nf.store.waiting_queues()
    nf.store.release_held("queue", except_url=None)
    await until(lambda: inbox.qsize() == 2)


async def test_a_download_keeps_its_slot_until_it_is_checked(fl_core, monkeypatch):
    waiting, most = 0, 0

    async def slow_check(size, check, content):
        nonlocal waiting, most
        waiting += 1
        most = max(most, waiting)
        await asyncio.sleep(1)  # Longer than the slot's patience.
        waiting -= 1
        return check(content)

    monkeypatch.setattr(Slots, "within", lambda *_: Slots(0.3, size=1))
    monkeypatch.setattr(exchange_runner, "offload_if_large", slow_check)
    await fl_core.start("server")
    for name in "ab":
        await ForeignClient(name).join(fl_core)
    await fl_core.result(max_rounds=1)
    assert most == 1


async def test_a_standard_round_number_names_one_model_also_after_a_restart(fl_core):
    store = (await fl_core.start("server")).nf.store

    def number(round, digest):
        file = StoredFile(name="p/1", size=1, blake3=digest * 13)
        return round + RoundNumbers(store, "p").reserve(RoundRequest("train", 1, round, file=file))

    requests = [(1, "a"), (2, "b"), (2, "b"), (2, "c"), (2, "c"), (3, "d"), (1, "e"), (9, "f")]
    assert [number(*each) for each in requests] == [1, 2, 2, 3, 3, 4, 5, 9]
