"""Two things never share a port, also before either listens on it."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from starlette.responses import Response

from benchmarks.harness.runs import LINE_TASK, run_scenario, scenario_file
from nwdaf_sbi.errors import SetupError
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import listening
from tests.support.commands import TWO_CLIENTS, read_until, started


@pytest.fixture
def port():
    with reserve_port("127.0.0.1") as holder:
        yield holder.getsockname()[1]


async def test_of_two_servers_that_start_at_once_one_is_refused(port):
    async with AsyncExitStack() as stack:
        starts = [stack.enter_async_context(listening(Response(), "127.0.0.1", port)) for _ in "ab"]
        first, second = await asyncio.gather(*starts, return_exceptions=True)
    assert first is None
    assert isinstance(second, SetupError)
    async with listening(Response(), "127.0.0.1", port):
        pass


def test_a_port_is_a_runs_own_while_its_nf_does_not_listen(tmp_path, port):
    absent = {
        "task": LINE_TASK,
        "clients": [*TWO_CLIENTS["clients"], {"name": "late", "port": port}],
        "events": [{"at_round": 1, "nf": "late", "action": "join"}],
    }
    refusal = f"port {port}: Address already in use"
    with started("up", scenario_file(absent, tmp_path), "--out", tmp_path / "first") as first:
        read_until(first.stdout, "Ctrl-C")
        second = run_scenario(TWO_CLIENTS | {"nrf": {"port": port}}, tmp_path / "second", status=1)
        assert refusal in second.stderr
        assert not second.events("process_started")
        with started("serve", "nrf", "--port", port, "--set", f"state_dir={tmp_path}/nrf") as nrf:
            assert refusal in nrf.stderr.readline()


def test_two_nfs_of_a_scenario_cannot_have_one_port(tmp_path, port):
    scenario = TWO_CLIENTS | {"nrf": {"port": port}, "server": {"port": port}}
    run = run_scenario(scenario, tmp_path, status=1)
    assert f"server: cannot listen on 127.0.0.1 port {port}" in run.stderr
    assert not run.events("process_started")
