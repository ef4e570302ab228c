"""A storage server that keeps its connections open and answers nothing, as after SIGSTOP."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sql

from benchmarks.harness.machines import Postgres, addresses, nwdaf_fl, page
from nwdaf_sbi.errors import Unavailable
from nwdaf_sbi.storage.database import open_database
from tests.support.nrf_api import INSTANCES, profile


def test_an_nrf_answers_503_while_postgresql_is_frozen_and_then_goes_on(tmp_path):
    host = next(addresses())
    url = f"http://{host}:29510"
    with Postgres() as postgres, httpx.Client(base_url=url, trust_env=False, timeout=30) as http:

        def register(_=None):
            document = profile()
            return http.put(f"{INSTANCES}/{document['nfInstanceId']}", json=document).status_code

        settings = {"host": host, "database_url": postgres.new_database(), "state_dir": tmp_path}
        variables = {f"NWDAF_FL_{key.upper()}": str(value) for key, value in settings.items()}
        with nwdaf_fl(["serve", "nrf"], tmp_path / "nrf.log", variables) as nrf:
            nrf.until(lambda: page(f"{url}/readyz"))
            assert register() == 201
            with postgres.frozen(), ThreadPoolExecutor(30) as pool:
                assert set(pool.map(register, range(30))) == {503}
                assert http.get("/healthz").status_code == 200
                nrf.until(lambda: nrf.events("storage_unavailable"))
            nrf.until(lambda: register() == 201)
            assert len(http.get(INSTANCES).json()["_links"]["item"]) == 2


async def test_the_event_loop_waits_for_a_frozen_postgresql_only_once():
    with Postgres() as postgres:
        engine = open_database(postgres.new_database())
        with postgres.frozen(), pytest.raises(Unavailable), engine.connect() as connection:
            connection.scalar(sql.text("SELECT 1"))
        # It has woken up, but only a thread may find that out.
        with pytest.raises(Unavailable):
            engine.connect()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(engine.connect).result().close()
        engine.dispose()
        engine.connect().close()
        engine.dispose()


def test_a_slow_statement_is_no_outage(postgres):
    engine = open_database(postgres.new_database())
    with engine.connect() as connection:
        assert connection.scalar(sql.text("SELECT 7 FROM pg_sleep(1.5)")) == 7
    engine.dispose()


async def test_one_failed_broadcast_keeps_the_next_requests_from_waiting_for_redis(
    core, postgres, redis
):
    await core.nrf(database_url=postgres.new_database(), redis_url=redis.url, lease_s=2)
    nf = core.nrf_app.nf
    await nf.wait_until_ready()
    with redis.frozen():
        with pytest.raises(Unavailable):
            nf.replicas.broadcast("heartbeat", "any")
        assert not nf.replicas.available
    await core.aclose()
