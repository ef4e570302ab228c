"""The FL client as another MTLF meets it."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from benchmarks.harness.runs import SCENARIOS
from nwdaf_ml.model import decode_arrays, decode_model, encode_model
from nwdaf_testbed.hosting.faults import Faults
from tests.support.foreign_client import VENDOR
from tests.support.mtlf import MODEL, Mtlf


async def test_without_a_correlation_id_it_trains_the_model_that_it_is_handed(fl_core):
    mtlf = await Mtlf().meet(fl_core, await fl_core.start("client"))
    assert (await mtlf.subscribe(mLModelInfos=mtlf.models)).status_code == 201
    notif, content = await mtlf.result()
    assert "mlCorreId" not in notif
    assert notif["statusReport"]["mlModelAcc"] > 0
    assert decode_model(content).weights["weights"].mean() > MODEL.weights["weights"].mean() + 0.03


async def test_under_the_standard_alone_it_scores_the_model_that_it_gets_and_trains(fl_core):
    mtlf = await Mtlf().meet(fl_core, await fl_core.start("client"))
    await mtlf.subscribe(mlCorreId="fl", roundInd=1, mLModelInfos=mtlf.models, mLAccChkFlg=True)
    checked, update = await mtlf.result()
    await mtlf.patch(roundInd=1, mLAccChkFlg=False)
    unchecked, same_update = await mtlf.result()
    assert update == same_update != encode_model(MODEL)
    assert checked["statusReport"]["mlModelAcc"] < unchecked["statusReport"]["mlModelAcc"]


async def test_a_repeated_request_gets_the_same_result_and_a_missed_round_rolls_back(fl_core):
    mtlf = await Mtlf().meet(fl_core, await fl_core.start("client"))
    await mtlf.subscribe(mlCorreId="fl")
    await mtlf.round(1, 0, 1)
    second = await mtlf.round(2, 1, 2)
    assert await mtlf.round(2, 1, 2) == second
    assert await mtlf.round(3, 1, 2) == second, "round 2 did not count, so its state is gone"
    assert await mtlf.round(4, 3, 2) != second
    stale = await mtlf.patch(roundInd=2, skipFlInd=True)
    assert stale.json()["cause"] == "MODIFICATION_NOT_ALLOWED"
    assert list(decode_arrays(second)) == ["weights"], "nothing but weights leaves the client"


@pytest.mark.parametrize(
    ("event", "data", "time", "param"),
    [
        ({"modelInterInfo": "onnx"}, {}, None, "/mLEventSubscs/0/modelInterInfo"),
        ({}, {"minNumSamples": 201}, None, "/mLModelTrainInfos/0/dataAvReq/minNumSamples"),
        (
            {},
            {"inpEvents": [{"smfEvent": "QOS_MON"}]},
            None,
            "/mLModelTrainInfos/0/dataAvReq/inpEvents",
        ),
        ({}, {}, "2031-01-01T00:00:00Z/2031-01-02T00:00:00Z", "/mLModelTrainInfos/0/timeAvReq"),
        (
            {"mLEventFilter": {"snssais": [{"sst": 2}]}},
            {},
            None,
            "/mLEventSubscs/0/mLEventFilter/snssais",
        ),
    ],
)
async def test_it_declines_and_names_the_requirement(fl_core, event, data, time, param):
    window = {"startTime": "2030-01-01T00:00:00Z", "stopTime": "2030-01-02T00:00:00Z"}
    client = await fl_core.start("client", available=window, snssais=[{"sst": 1}])
    mtlf = await Mtlf().meet(fl_core, client)
    info = {
        "dataAvReq": {"inpEvents": [{"afEvent": "CUSTOM_DATA"}]} | data,
        "timeAvReq": time or "soon",
    }
    reply = await mtlf.subscribe(event, mLPreFlag=True, mLModelTrainInfos=[info])
    assert (reply.status_code, reply.json()["cause"]) == (403, "ML_MODEL_TRAINING_REQS_NOT_MET")
    assert [each["param"] for each in reply.json()["invalidParams"]] == [param]


async def test_a_busy_client_warns_refuses_and_leaves_politely(fl_core):
    faults = Faults()
    faults.stall(None, 1)
    async with AsyncExitStack() as stack:
        client = await fl_core.start("client", None, faults.wrap, stack=stack, max_processes=1)
        mtlf = await Mtlf().meet(fl_core, client)
        await mtlf.subscribe(roundInd=1, mLModelInfos=mtlf.models, mLTrainRepInfo={"maxResTime": 1})
        assert (await mtlf.inbox.get())["delayEventNotif"]["delayCause"] == "NEED_MORE_TIME"
        assert (await mtlf.patch(roundInd=2)).json()["cause"] == "ML_TRAINING_NOT_COMPLETE"
        assert (await mtlf.subscribe()).json()["cause"] == "OVERLOAD"
    assert (await mtlf.inbox.get())["termTrainReq"] == "NOT_AVAILABLE_ML_TRAIN"


async def test_a_failure_quotes_no_data(fl_core, tmp_path):
    source = (SCENARIOS / "line_task.py").read_text()
    leaky = source.replace("time.sleep(self.settings.compute_s)", "raise ValueError('a sample')")
    (tmp_path / "leaky.py").write_text(leaky)
    mtlf = await Mtlf().meet(
        fl_core, await fl_core.start("client", task={"file": tmp_path / "leaky.py"})
    )
    await mtlf.subscribe(mLModelInfos=mtlf.models)
    notif = await mtlf.inbox.get()
    assert notif["delayEventNotif"]["delayCause"] == "ML_MODEL_TRAIN_FAILURE"
    assert "a sample" not in str(notif)


async def test_no_answer_from_the_udm_means_no_consent(fl_core):
    supis = [
        "imsi-001010000000001",
        "imsi-001010000000002",
        "imsi-001010000000003",
        "imsi-0010100004",
    ]
    mtlf = await Mtlf().meet(fl_core, await fl_core.start("client", supis=supis))
    assert "may use" in (await mtlf.subscribe()).json()["detail"]
    await fl_core.start("udm", consent={supis[0]: True, supis[1]: False})
    assert (await mtlf.subscribe()).json()[VENDOR]["numSamples"] == 50


async def test_probes_are_answered_while_a_job_computes(fl_core):
    client, release = await fl_core.start("client"), asyncio.Event()
    loop = asyncio.get_running_loop()
    job = asyncio.ensure_future(
        fl_core.host.compute(
            lambda: asyncio.run_coroutine_threadsafe(release.wait(), loop).result()
        )
    )
    http = await fl_core.http()
    assert (await http.get(client.nf.api_root + "/readyz")).status_code == 200
    release.set()
    await job
