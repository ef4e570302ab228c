"""The life cycle of a consumer's models, over REST, with a task that knows nothing of CSI."""

import numpy as np
import pytest

from fl_consumer.life_cycle.monitors import Moments
from nwdaf_ml.errors import InputError
from tests.fl_consumer.bearing_task import users, vectors
from tests.fl_consumer.cell import API, TASK, Cell, tensor
from tests.support.official_schemas import check_trace

EAST, NORTH, WEST = 0.0, np.pi / 2, np.pi


@pytest.fixture
async def cell(fl_core):
    return Cell(fl_core, await fl_core.http())


async def test_monitoring_switches_falls_back_and_returns(cell):
    await cell.start(models=[cell.file("north", NORTH), cell.file("east", EAST)])
    assert await cell.see(EAST) == "east"
    assert await cell.see(NORTH, 31) == "east"
    assert await cell.see(NORTH, 1) == "north"
    _, models = await cell.catalog()
    idle = models["east"]["findings"]
    assert models["east"]["state"] == "INACTIVE" and idle["score"] < 0.8
    assert {"INPUT_DRIFT", "CODE_DRIFT"} <= set(idle["alarms"])
    assert await cell.see(WEST) == "even-2"
    assert await cell.see(EAST) == "east"
    assert cell.switches == [
        ("activation", "east"),
        ("switch", "north"),
        ("fallback", "even-2"),
        ("return", "east"),
    ]
    assert (await cell.catalog())[1]["east"]["findings"]["alarms"] == []


async def test_chance_and_a_lead_within_the_margin_switch_nothing(cell):
    twins = [cell.file("left", -0.01), cell.file("right", 0.01)]
    await cell.start(models=twins, margin=1e-3)
    assert {await cell.see(centre) for centre in (-0.1, 0.1) * 4} == {"right"}


async def test_the_operator_activates_deactivates_and_releases(cell):
    await cell.start(models=[cell.file("near", 0.35), cell.file("east", EAST)])
    assert await cell.see(EAST) == "east"
    assert (await cell.call("/models/near/activate"))["heldByOperator"]
    assert await cell.see(EAST) == "near"
    assert (await cell.call("/release"))["activeModelId"] == "east"

    body = {"inputs": tensor(users(EAST, 2)), "modelId": "east"}
    reports = (await cell.call("/encode", body))["reports"]
    assert (await cell.call("/models/east/deactivate"))["activeModelId"] == "near"
    assert await cell.see(EAST) == "near"
    assert (await cell.call("/models/east", method="GET"))["findings"]["score"] > 0.99
    await cell.call("/encode", body, 409)
    await cell.call("/decode", {"modelId": "east", "reports": reports})
    await cell.call("/models/even-2/deactivate", status=409)

    await cell.call("/models/even-2/activate")
    assert await cell.see(EAST) == "even-2"
    await cell.call("/models/east/activate")
    assert await cell.see(WEST) == "even-2"
    assert not (await cell.call("/models", method="GET"))["heldByOperator"]


async def test_a_pick_fits_the_budget_and_the_conditions(cell):
    large = cell.file("large", EAST, settings={"bits": 5}, conditions={"tac": "000001"})
    await cell.start(models=[cell.file("small", EAST), large], max_bits=5)
    await cell.see(EAST)
    for budget, expected in [
        ({}, "large"),
        ({"maxEncoderFlops": 3200, "conditions": {"tac": "000001", "band": "n78"}}, "large"),
        ({"maxEncoderFlops": 3.1e3}, "small"),
        ({"conditions": {"tac": "000002"}}, "small"),
        ({"maxBits": 4}, "small"),
        ({"maxParameters": 1}, "even-4"),
        ({"maxBits": 1}, "even-2"),
        ({"maxBits": 9}, "even-9"),
    ]:
        assert (await cell.call("/pick", budget))["modelId"] == expected, budget
    assert "maxFlops" in (await cell.call("/pick", {"maxFlops": 1}, 400))["detail"]


async def test_the_fallback_is_the_best_that_fits_and_not_the_largest(cell):
    await cell.start(models=[cell.file("west", WEST)], max_bits=4)
    # Two bits have a level at this bearing, and four bits have none.
    inputs = tensor(vectors(np.full(32, np.pi / 4)))
    await cell.call("/measurements", {"inputs": inputs}, 204)
    catalog = await cell.call("/models", method="GET")
    assert catalog["activeModelId"] == catalog["fallbackModelId"] == "even-2"


async def test_each_side_monitors_on_its_own_and_an_alarm_calls_for_ground_truth(cell):
    np.save(cell.core.folder / "home.npy", users(EAST, 200))
    east = cell.file("east", EAST, reference=cell.core.folder / "home.npy")
    await cell.start(models=[east], measure="on-alarm")
    for centre, drifts in ((EAST, False), (0.6, True)):
        inputs = users(centre, 64, seed=7)
        sent = await cell.call("/encode", {"inputs": tensor(inputs)})
        got = await cell.call("/decode", {"modelId": sent["modelId"], "reports": sent["reports"]})
        assert (sent["inputDrift"] > 5, got["codeDrift"] > 5) == (drifts, drifts)
        match = (1 + (inputs * np.reshape(got["outputs"]["data"], (64, 2))).sum(1)) / 2
        assert (match.mean() < 0.99) == drifts
    assert [await cell.see(each) for each in (EAST, EAST, WEST)] == ["east", "east", "even-2"]
    batches = cell.core.events("models_monitored")
    assert ["score" in each["findings"]["east"] for each in batches] == [True, False, True]

    sent = await cell.call("/encode", {"inputs": tensor(vectors([EAST, WEST])), "modelId": "east"})
    assert sent["proxyScores"] == pytest.approx([1, 0.07], abs=0.05) and "inputDrift" not in sent
    await cell.see(WEST)
    assert "PROXY" in (await cell.catalog())[1]["east"]["findings"]["alarms"]


def test_drift_is_rare_without_a_change():
    random = np.random.default_rng(0)
    draws = [random.random((128, 320)) < np.linspace(0, 0.5, 320) for _ in range(400)]
    assert max(map(Moments.of(draws[0]).drift, draws[1:])) < 5
    assert Moments.of(draws[0]).drift(~draws[1]) > 10


async def test_a_fallback_alone_makes_the_server_retrain_and_all_survives_a_restart(cell):
    core = cell.core
    client = await core.start("client", task=TASK)
    # This threshold is never missed.
    rules = {"threshold": 0, "window": 1, "report_period_s": 1, "pause_s": 0}
    await cell.start(keep_models=2)
    await cell.call("/models", status=503, method="GET")
    delivered = cell.next_event("model_received")
    await core.start("server", task=TASK, min_clients=1, retraining=rules)
    await delivered
    for centre, model in ((WEST, "fl-2"), (NORTH, "fl-3")):
        await client.replace_data({"centre": centre})
        delivered = cell.next_event("model_received")
        await cell.see(centre)
        await delivered
        assert cell.switches[-2:] == [("fallback", "even-2"), ("return", model)]
    assert core.events("accuracy_in_use", degraded=True)[0]["fallback"] > 0.8
    check_trace([each for each in core.trace if API not in each["url"]])

    await cell.call("/models/fl-3/deactivate")
    await cell.call("/models/even-4/activate")
    before = await cell.catalog()
    assert [name for name in before[1] if name.startswith("fl-")] == ["fl-2", "fl-3"]
    assert len(list(core.folder.glob("consumer/models/*/*"))) == 2
    await cell.start(keep_models=2)
    active, models = await cell.catalog()
    assert active == "even-4"
    for name, model in before[1].items():
        assert models[name] | {"findings": None} == model | {"findings": None}
    await cell.see(EAST)
    assert "INPUT_DRIFT" in (await cell.catalog())[1]["fl-3"]["findings"]["alarms"]


async def test_files_are_served_when_no_mtlf_is_found(cell):
    await cell.start(models=[cell.file("east", EAST)], patience_s=0.01, wait=False)
    if not cell.core.events("serving_without_mtlf"):
        await cell.next_event("serving_without_mtlf")
    assert await cell.see(EAST) == "east" and not cell.app.procedure.finished.is_set()


async def test_bad_requests_are_refused_with_their_cause(cell):
    await cell.start(models=[cell.file("east", EAST)])
    for path, body, status, words in [
        ("/encode", {"inputs": tensor(np.ones((1, 3)))}, 400, "[samples, 2], not [1, 3]"),
        ("/encode", {"inputs": {"shape": [], "data": [1]}}, 400, "[samples, 2], not []"),
        ("/encode", {"inputs": {"shape": [2, 2], "data": [1]}}, 400, "needs 4 numbers"),
        ("/measurements", {"inputs": tensor(np.ones((257, 2)))}, 400, "256 samples at most"),
        ("/encode", {"inputs": tensor(np.ones((1, 2))), "modelId": "x"}, 404, "there are east"),
        ("/decode", {"modelId": "east", "reports": ["01", "011"]}, 400, "/reports/1"),
        ("/decode", {"modelId": "east", "reports": ["0x"]}, 400, "/reports/0"),
        ("/models/x/activate", None, 404, "no model has that ID"),
    ]:
        assert words in (await cell.call(path, body, status))["detail"]


async def test_bad_settings_stop_the_consumer_with_their_cause(cell):
    east = cell.file("east", EAST)
    for models, words in [
        ([east, east], "two models have the ID east"),
        ([east, cell.file("up", EAST, plane="zenith")], "model up has the plane zenith"),
        ([east | {"settings": {"bitz": 3}}], "east.safetensors: task setting bitz"),
        ([east | {"file": __file__}], "not a readable safetensors file"),
        ([east | {"file": cell.core.folder / "absent"}], "absent: No such file"),
    ]:
        await cell.start(models=models, wait=False)
        assert words in str(await cell.app.nf.failure)
    with pytest.raises(InputError, match="task line has none"):
        await cell.core.start("consumer", "plain", life_cycle={})
