"""Whole runs with security on, and with other people's NFs."""

import asyncio
import re

import pytest

from benchmarks.harness.runs import LINE_TASK, run_scenario
from nwdaf_sbi.security.secrets import SECRET_PATTERN
from nwdaf_testbed.launcher.plan import instance_id
from tests.support.data import SPEC_DIR
from tests.support.foreign_client import ForeignClient
from tests.support.foreign_nrfs import free5gc_nrf, open5gs_nrf
from tests.support.official_schemas import check_trace

SCENARIO = {
    "task": LINE_TASK,
    "consumer": {"max_rounds": 2},
    "clients": [{"name": "site", "count": 2}],
}


def test_every_procedure_works_under_mutual_tls_tokens_and_strict(tmp_path):
    scenario = {
        "task": LINE_TASK,
        "security": True,
        "strict": True,
        "spec_dir": SPEC_DIR and str(SPEC_DIR),
        "server": {"name": "mtlf", "fl_server": False},
        "other_servers": [{"name": "fl", "retraining": {"window": 1, "report_period_s": 1}}],
        "consumer": {"max_rounds": 3},
        "clients": [
            {"name": "city", "users": 2},
            {"name": "farm", "tacs": ["000002"]},
            {"name": "region", "tacs": ["000002"], "aggregates": {"min_clients": 1}},
            {"name": "closed", "allowed_vendors": ["999999"]},
        ],
        "events": [{"after_model": 1, "nf": "consumer", "action": "drift", "data": {"slope": -1}}],
    }
    run = run_scenario(scenario, tmp_path)
    assert run.clients_by_round == [["city", "region"]] * 6
    assert all(each["url"].startswith("https://") for each in run.trace)
    assert any("oauth2/token" in each["url"] for each in run.trace)
    check_trace(run.trace)
    for path in (path for path in run.folder.rglob("*") if path.is_file()):
        text = path.read_bytes().decode(errors="replace")
        assert not re.search(rf"{SECRET_PATTERN}|eyJ[\w-]+\.[\w-]+\.|PRIVATE KEY-----", text), path


@pytest.mark.parametrize("nrf", [free5gc_nrf, open5gs_nrf])
async def test_a_run_finishes_against_another_nrf(tmp_path, nrf):
    clients = [
        *SCENARIO["clients"],
        {"name": "elsewhere", "tacs": ["000009"]},
        {"name": "unfit", "task": {"name": "synthetic"}},
    ]
    async with nrf() as url:
        scenario = SCENARIO | {
            "nrf": {"url": url},
            "plmn": {"mcc": "208", "mnc": "93"},
            "consumer": {"max_rounds": 2, "tacs": ["000001"]},
            "clients": clients,
        }
        run = await asyncio.to_thread(run_scenario, scenario, tmp_path)

    def known_as(name):
        return instance_id(1, name) if nrf is open5gs_nrf else name

    assert run.clients_by_round == [sorted(map(known_as, ["site-1", "site-2"]))] * 2
    reasons = {event["client"]: event["reason"] for event in run.events("client_left_out")}
    assert reasons == {
        known_as("elsewhere"): "declined: it serves another area",
        known_as("unfit"): "declined: it trains only for SYNTHETIC",
    }


async def test_a_scenario_includes_an_external_client(fl_core, tmp_path):
    await ForeignClient("theirs").join(fl_core)
    clients = [*SCENARIO["clients"], {"name": "theirs", "external": True}]
    scenario = SCENARIO | {"nrf": {"url": fl_core.nrf_url}, "clients": clients}
    run = await asyncio.to_thread(run_scenario, scenario, tmp_path / "launched")
    assert run.clients_by_round == [["site-1", "site-2", "theirs"]] * 2


async def test_a_scenario_includes_an_external_server(fl_core, tmp_path):
    await fl_core.start("server", "theirs")
    scenario = SCENARIO | {"nrf": {"url": fl_core.nrf_url}, "server": {"external": True}}
    run = await asyncio.to_thread(run_scenario, scenario, tmp_path / "launched")
    assert [each["round"] for each in run.summary["rounds"]] == [1, 2]
    assert run.summary["test"] > run.summary["baseline"]
