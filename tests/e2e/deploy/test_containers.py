"""The chart's and the Compose file's own commands, variables and files complete a training."""

import hashlib
import json
import os
import subprocess
import uuid

from benchmarks.harness.machines import page, until
from benchmarks.harness.needs import need
from benchmarks.harness.runs import LINE_TASK, SCENARIOS, run_scenario
from tests.e2e.deploy.containers import DEPLOY, Containers, Release, rendered
from tests.e2e.deploy.monitoring import assert_dashboard_shows_data

WITH_LINE_TASK = f"--set-file=kubernetes.files.line\\.py={LINE_TASK['file']}"


def test_the_chart_gives_the_model_that_the_launcher_gives(tmp_path):
    scenario = {
        "task": {"file": "line.py"},
        "consumer": {"max_rounds": 3},
        "clients": [{"name": "campus", "data": {"slope": 1.2}}, {"name": "cell", "count": 2}],
    }
    with Release(tmp_path, rendered(scenario, WITH_LINE_TASK)) as release:
        release.start_all()
        consumer, client = release.pods["consumer", 1], release.pods["cell", 2]
        printed = consumer.process.succeeds()

        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert client.passes(probe)
        assert client.process.events("started")[0]["url"].startswith("https://fl-cell-2.fl-cell.")
        assert release.pods["nrf", 1].get("/nnrf-nfm/v1/nf-instances") is None
        held = {path.name for path in client.mounts["/tls"].iterdir()}
        assert held == {"ca.crt", "nf.crt", "nf.key", "token-signer.crt"}

    expected = run_scenario(scenario | {"task": LINE_TASK}, tmp_path / "launcher").summary
    model = (consumer.mounts["/var/lib/nwdaf-fl"] / "model.safetensors").read_bytes()
    assert hashlib.sha256(model).hexdigest() == expected["model_sha256"]
    assert expected["model_sha256"] in printed


def test_scaling_and_stopping_pods_of_a_replicated_release(tmp_path, postgres, redis):
    values = {
        "task": {"file": "line.py", "compute_s": 0.3},
        "consumer": {"max_rounds": 5000},
        "clients": [{"name": "cell", "count": 1}],
    }
    manifests = rendered(values, WITH_LINE_TASK, "-f", DEPLOY / "examples" / "replicas.yaml")
    secrets = {"storage": {"postgresql": postgres.new_database(), "redis": redis.url}}
    with Release(tmp_path, manifests, secrets) as release:
        release.start_all()
        servers = [release.pods["server", n].process for n in (1, 2)]

        def rounds():
            events = (each for server in servers for each in server.events("round_finished"))
            return sorted(events, key=lambda each: each["round"])

        def next_round_has(*clients):
            seen = len(rounds())
            return until(lambda: [r for r in rounds()[seen:] if r["clients"] == list(clients)])[0]

        process = next_round_has("cell-1")["process"]
        added = release.start("cell", 2).process
        next_round_has("cell-1", "cell-2")
        assert_dashboard_shows_data(tmp_path, release.pods.values())

        assert added.stop() == 0
        next_round_has("cell-1")
        assert any(server.events("client_left_out", client="cell-2") for server in servers)
        nrf = release.pods["nrf", 1]
        until(lambda: 'profiles{status="REGISTERED",type="NWDAF"} 3.0' in nrf.get("/metrics"))

        (owner,) = (server for server in servers if server.events("round_finished"))
        assert owner.stop() == 0
        assert next_round_has("cell-1")["correlation_id"] == process
        assert 'profiles{status="REGISTERED",type="NWDAF"} 3.0' in nrf.get("/metrics")

        again = release.start("cell", 2).process
        next_round_has("cell-1", "cell-2")
        assert uuid.UUID(again.events("started")[0]["id"]) == uuid.UUID(
            added.events("started")[0]["id"]
        )
        assert release.pods["consumer", 1].process.stop() == 1
    for log in tmp_path.glob("*.log"):
        assert "Traceback" not in log.read_text()


def test_the_compose_file_completes_a_training(tmp_path):
    config = subprocess.run(
        [need("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"],
        env={"PATH": os.environ["PATH"]},
        capture_output=True,
        check=True,
    )
    project = json.loads(config.stdout)
    services = project["services"]
    scenario = (DEPLOY / "scenario.yaml").read_text()
    assert project["configs"]["scenario"]["file"] == str(DEPLOY / "scenario.yaml")
    # The same NFs, with a task that takes seconds.
    scenario = scenario.replace("{channel: UMa}", "{}").replace("{channel: UMi}", "{}")
    (tmp_path / "scenario.yaml").write_text(f"{scenario}task: {{file: {SCENARIOS}/line_task.py}}\n")

    with Containers(tmp_path) as containers:
        aliases = {
            name: service["networks"]["default"]["aliases"][0]
            for name, service in services.items()
            if name != "certificates"
        }
        containers.name_hosts(aliases.values())

        def run(name):
            service = services[name]
            mounts = {
                each["target"]: containers.volume(each["source"])
                / each.get("volume", {}).get("subpath", "")
                for each in service["volumes"]
            }
            if name != "certificates":
                files = [file for path in mounts.values() for file in (path, *path.glob("*"))]
                assert [file.name for file in files if file.suffix == ".key"] == [f"{name}.key"]
            mounts |= {c["target"]: tmp_path / "scenario.yaml" for c in service.get("configs", ())}
            variables = service.get("environment", {})
            return containers.run(aliases.get(name, name), service["command"], variables, mounts)

        run("certificates").succeeds()
        started = {name: run(name) for name in aliases}
        assert "Model: " in started["consumer"].succeeds()
        (last,) = started["server"].events("round_finished", round=20)
        assert last["clients"] == ["downtown", "suburb"]
        assert last["validation"] > 0.9
        check = services["nrf"]["healthcheck"]["test"][-1].split("'")[1]
        assert page(check.replace("127.0.0.1", containers.hosts[aliases["nrf"]]))
