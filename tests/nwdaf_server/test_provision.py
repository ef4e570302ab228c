"""Nnwdaf_MLModelProvision as its consumers meet it."""

import asyncio
from contextlib import AsyncExitStack

import pytest

import fl_consumer
from benchmarks.harness.runs import LINE_TASK, ROOT
from nwdaf_server.clients.requests import CALLBACK_PATH, callback_secrets
from tests.support.core import Core
from tests.support.provision_api import PATH, subscription


async def trainable(core, **server):
    for name in ("a", "b"):
        await core.start("client", name)
    return (await core.start("server", **server)).nf.api_root + PATH


async def test_any_start_order_works(tmp_path):
    async with Core(tmp_path) as core:
        consumer = await core.start("consumer", wait=False, max_rounds=2)
        await core.start("server", wait=False)
        await core.start("nrf")
        for name in ("a", "b"):
            await core.start("client", name)
        await consumer.procedure.finished.wait()
        assert consumer.procedure.result.outcome == "max_rounds"


async def test_training_ends_at_the_target(fl_core):
    await trainable(fl_core)
    result = await fl_core.result(target=0.7, data={})
    scores = [each["validation"] for each in fl_core.events("round_finished")]
    assert result.outcome == "target_reached"
    assert scores[-2] < 0.7 <= scores[-1] == result.validation
    assert result.test > result.baseline + 0.5


async def test_training_ends_when_it_saturates(fl_core):
    await trainable(fl_core, saturation={"rounds": 2, "min_gain": 0.05})
    result = await fl_core.result()
    assert (result.outcome, result.round < 30) == ("saturated", True)


async def test_a_plain_http1_consumer_gets_reports_and_the_model(fl_core):
    url, http, (uri, inbox) = (
        await trainable(fl_core, max_rounds=5),
        await fl_core.http(),
        await fl_core.inbox(),
    )
    created = await http.post(url, json=subscription(uri, {"mlEvRepCon": {"mlTrainRound": 2}}))
    assert created.status_code == 201
    reports = [(await inbox.get())[0]["eventNotifs"][0] for _ in range(3)]
    assert [each["vendorSpecific-032473"]["round"] for each in reports] == [2, 4, 5]
    calls = [each for each in fl_core.trace if each["url"].startswith(uri.removesuffix("callback"))]
    assert {each["http"] for each in calls} == {"1.1"}

    once = {"immRep": True, "notifMethod": "ONE_TIME"}
    ready = (await http.post(url, json=subscription(uri, eventReq=once))).json()["mLEventNotifs"][0]
    assert ready["addModelInfo"] == reports[-1]["addModelInfo"]
    address = ready["mLFileAddr"]["mLModelUrl"]
    assert (await http.get(address)).status_code == 200
    guessed = address[:-1] + ("0" if address[-1] != "0" else "1")
    assert (await http.get(guessed)).status_code == 404


async def test_unsubscribing_stops_the_training(fl_core):
    url, http = await trainable(fl_core, max_rounds=100_000), await fl_core.http()
    uri, inbox = await fl_core.inbox()
    created = await http.post(url, json=subscription(uri, {"mlEvRepCon": {"mlTrainRound": 1}}))
    await inbox.get()
    assert (await http.delete(created.headers["location"])).status_code == 204
    assert (await http.delete(created.headers["location"])).status_code == 404
    assert fl_core.events("training_finished", outcome="stopped")


async def test_a_dead_subscriber_delays_nobody(fl_core):
    url, http = await trainable(fl_core), await fl_core.http()
    dead = f"http://127.0.0.1:{fl_core.free_port()}/callback"
    await http.post(url, json=subscription(dead, {"mlEvRepCon": {"mlTrainRound": 1}}))
    assert (await fl_core.result(max_rounds=3)).outcome == "max_rounds"
    assert len(fl_core.events("decision")) == 1, "the two share a process"


async def test_refusals_name_their_cause(fl_core):
    url, http, (uri, _) = await trainable(fl_core), await fl_core.http(), await fl_core.inbox()
    for event, status, words in [
        ({"mLEvent": "UE_MOBILITY"}, 500, "only for LINE"),
        ({"modelInterInfo": "onnx"}, 500, "line/8;safetensors"),
        ({"nfConsumerInfo": "999999"}, 403, "allowed_vendors"),
        ({"vendorSpecific-032473": {"taskSettings": {"file": "x.py"}}}, 500, "task setting file"),
        ({"vendorSpecific-032473": {"maxRounds": 0}}, 400, "maxRounds"),
    ]:
        refused = await http.post(url, json=subscription(uri, event))
        assert (refused.status_code, words in refused.json()["detail"]) == (status, True)
    assert not fl_core.events("decision")


async def test_the_python_api_trains_on_and_triggers_a_retraining(fl_core):
    await trainable(fl_core, retraining={"window": 2})
    async with fl_consumer.connect(fl_core.nrf_url, task=LINE_TASK) as anlf:
        model_subscription = await anlf.subscribe(max_rounds=2)
        assert [progress.round async for progress in model_subscription] == [1, 2]
        await model_subscription.change(max_rounds=4)
        assert [progress.round async for progress in model_subscription] == [3, 4]
        first = await model_subscription.model()
        for in_use in (first.progress.score, first.progress.score, 0.1):
            await anlf.report_accuracy(first, {"r2": in_use}, inferences=100)
        reports = [progress async for progress in model_subscription]
        assert [(each.round, each.degraded) for each in reports[:2]] == [(4, True), (5, False)]
        assert (await model_subscription.model()).content != first.content
    assert [each["degraded"] for each in fl_core.events("accuracy_in_use")] == [False, False, True]


async def test_a_trained_model_is_provided_at_once(fl_core):
    await trainable(fl_core)
    trained = await fl_core.result(max_rounds=2)
    await fl_core.start("server", "archive", model=fl_core.folder / "consumer/model.safetensors")
    result = await fl_core.result("second", mtlf="archive")
    assert result.model_sha256 == trained.model_sha256
    assert not fl_core.events("round_started", nf="archive")


async def test_a_selection_cannot_flatter_the_final_score(fl_core):
    await fl_core.start("client", "hard", data={"slope": -1})
    selection = {"file": ROOT / "examples/my_selection.py", "count": 2}
    await trainable(fl_core, selection=selection)
    await fl_core.result(max_rounds=3, data={}, test_every=1)
    scorers = {e["client"] for e in fl_core.events("client_answered", kind="evaluate", round=3)}
    rounds = [each["clients"] for each in fl_core.events("round_finished")]
    assert [len(each) for each in rounds] == [2, 2, 2]
    assert {name for each in rounds[:2] for name in each} == scorers == {"a", "b", "hard"}
    assert sorted(each["round"] for each in fl_core.events("tested")) == [1, 2, 3]


async def test_stored_files_do_not_grow_with_the_rounds(fl_core):
    counts = {}

    async def gate(round):
        counts[round] = sum(path.is_file() for path in fl_core.folder.glob("*/models/*/*"))
        return False

    for name in ("a", "b"):
        await fl_core.start("client", name)
    await fl_core.start("server", None, gate, keep_models=3)
    await fl_core.result(max_rounds=15)
    assert counts[15] == counts[5] > 0


async def test_a_consumer_whose_final_notification_is_lost_asks_for_it(fl_core):
    await trainable(fl_core)
    async with fl_consumer.connect(fl_core.nrf_url, task=LINE_TASK) as anlf:
        subscription = await anlf.subscribe(max_rounds=2, patience_s=60)
        hear, lost = subscription.on_notification, asyncio.Queue()
        subscription.on_notification = lost.put_nowait
        for _ in range(2):
            await lost.get()
        subscription.on_notification = hear
        await subscription.ask()
        progress = (await subscription.model()).progress
    assert (progress.outcome, progress.round) == ("max_rounds", 2)


async def test_a_consumer_gives_up_on_its_dead_server_though_another_is_listed(fl_core):
    await fl_core.start("server", "other")
    async with fl_consumer.connect(fl_core.nrf_url, task=LINE_TASK) as anlf:
        async with AsyncExitStack() as stack:
            await fl_core.start("server", "own", stack=stack)
            subscription = await anlf.subscribe(mtlf="own", patience_s=0.5)
        with pytest.raises(fl_consumer.ProvisionError, match="the MTLF has been unavailable"):
            await subscription.model()


async def test_a_result_that_comes_before_a_restarted_process_runs_is_not_refused(fl_core):
    """A client takes a 404 to mean that its subscription is over, and drops its state."""
    server = await fl_core.start("server", autostart=True, wait_for_clients_s=600)
    (spec,) = server.processes.store.specs.all().values()
    server.processes.remote_clients = lambda process: None
    nf, http = server.nf, await fl_core.http()

    async def notify(process):
        url = f"{nf.api_root}{CALLBACK_PATH}/{process}/a/{callback_secrets(nf, process)('a')}"
        return (await http.post(url, json={"notifCorreId": "a", "statusReport": {}})).status_code

    assert (await notify(spec.ml_corre_id), await notify("fl-unknown")) == (204, 404)
