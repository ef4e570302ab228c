"""One training goes through every failure, each in the middle of a round, and ends the same."""

import json
import signal

import psycopg

from benchmarks.harness.machines import Postgres, page, until
from benchmarks.harness.replicas import Deployment
from benchmarks.harness.runs import GATED_TASK_FILE, ROOT, run_scenario

ROUNDS = 14
_WHAT_AN_OWNER_WRITES = (
    "SELECT key, version::text FROM documents WHERE kind = 'process-state'"
    " UNION SELECT name, md5(content) FROM files"
)


def test_a_training_survives_each_failure_unchanged(tmp_path, redis, monkeypatch):
    gate = tmp_path / "gate"
    scenario = {
        "task": {"file": GATED_TASK_FILE, "gate": str(gate)},
        "server": {"strategy": {"name": "FedAdam"}, "round_deadline_s": 600},
        "consumer": {"max_rounds": ROUNDS},
        "clients": [{"name": "cell", "count": 3}],
        "processes": 1,
    }
    gate.write_text("0")
    with Postgres() as postgres:
        url = postgres.new_database()
        with Deployment(tmp_path, scenario, url, redis.url, lease_s=3) as core:

            def advance_into(round):
                gate.write_text(str(round - 1))
                launcher.until(lambda: core.events("server", "round_started", round=round))

            def stored():
                with psycopg.connect(url) as connection:
                    return set(connection.execute(_WHAT_AN_OWNER_WRITES))

            core.start("nrf", "nrf")
            core.start("server", "server")
            launcher = core.run_clients_and_consumer()
            advance_into(3)

            paused = core.holder("server", "process/")
            paused.popen.send_signal(signal.SIGSTOP)
            core.withdraw("server", paused)
            advance_into(5)
            before, losses = stored(), len(paused.events("lease_lost"))
            paused.popen.send_signal(signal.SIGCONT)
            until(
                lambda: any("process/" in e["lease"] for e in paused.events("lease_lost")[losses:])
            )
            assert stored() == before
            assert not paused.events("round_finished", round=3)
            core.readmit("server", paused)

            core.holder("server", "process/").stop(signal.SIGKILL)
            advance_into(7)
            core.holder("nrf", "outbox").stop(signal.SIGKILL)
            advance_into(9)

            for server, round in ((redis, 11), (postgres, 13)):
                server.stop()
                gate.write_text(str(round - 1))
                metrics = core.url_of("server", paused) + "/metrics"
                until(lambda at=metrics: "nwdaf_fl_storage_available 0.0" in page(at))
                server.start()
                advance_into(round)

            gate.write_text(str(ROUNDS))
            launcher.succeeds()
            rounds = core.events("server", "round_finished")

    assert {each["round"] for each in rounds} == set(range(1, ROUNDS + 1))
    assert not any(each["missed"] for each in rounds)
    for log in tmp_path.glob("**/*.log"):
        assert "Traceback" not in log.read_text(), log
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    unbroken = run_scenario(scenario, tmp_path / "unbroken").summary
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["model_sha256"] == unbroken["model_sha256"] is not None
