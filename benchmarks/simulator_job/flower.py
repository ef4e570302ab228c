"""The job on Flower's simulator, with one Ray actor and one thread for each core.

Ray listens on every interface and probes its surroundings. So it runs only in a network namespace
of its own, which has nothing but loopback.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness.runs import ROOT
from benchmarks.simulator_job import learning
from nwdaf_testbed.launcher.plan import core_count

ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "OMP_NUM_THREADS": "1",
}
IN_NEW_NAMESPACE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def network_namespace() -> str:
    return str(Path("/proc/self/ns/net").readlink())


def run_flower(clients: int, rounds: int, *, one_message: bool) -> list[tuple[float, float]]:
    """Return the end time and the accuracy of each round.

    With `one_message`, a client scores in its `train` function, and gets no `evaluate` message.
    """
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        job = json.dumps([clients, rounds, one_message])
        command = [sys.executable, "-m", __name__, network_namespace(), job, result]
        environment = os.environ | ENVIRONMENT | {"FLWR_HOME": folder, "RAY_TMPDIR": folder}
        done = subprocess.run(
            IN_NEW_NAMESPACE + command,
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise SystemExit(f"Flower's simulator did not run:\n{done.stderr[-2000:]}")
        return json.loads(result.read_text())


def require_isolation(outer_namespace: str) -> None:
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    if network_namespace() == outer_namespace or up != {"lo"}:
        raise SystemExit("Ray runs only in a network namespace of its own, with only loopback up")


def simulate(clients: int, rounds: int, one_message: bool) -> list[tuple[float, float]]:
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords
    from flwr.simulation import run_simulation

    client_app, server_app, finished = ClientApp(), ServerApp(), []

    def received(message, context):
        network = learning.network_with(message.content["arrays"].to_torch_state_dict())
        return network, context.node_config["partition-id"]

    @client_app.train()
    def train(message, context):
        network, client = received(message, context)
        metrics = MetricRecord({"num-examples": learning.SAMPLES["train"]})
        if one_message:
            metrics["accuracy"] = learning.accuracy(network, client)
        arrays = ArrayRecord(learning.train(network, client))
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    @client_app.evaluate()
    def evaluate(message, context):
        metrics = MetricRecord({"num-examples": learning.SAMPLES["validation"]})
        metrics["accuracy"] = learning.accuracy(*received(message, context))
        return Message(RecordDict({"metrics": metrics}), reply_to=message)

    def note_round(replies, weighted_by):
        assert len(replies) == clients, "a client failed"
        metrics = aggregate_metricrecords(replies, weighted_by)
        if "accuracy" in metrics:
            finished.append((time.time(), metrics["accuracy"]))
        return metrics

    @server_app.main()
    def serve(grid, context):
        strategy = FedAvg(
            fraction_evaluate=0.0 if one_message else 1.0,
            min_available_nodes=clients,
            min_train_nodes=clients,
            min_evaluate_nodes=clients,
            train_metrics_aggr_fn=note_round,
            evaluate_metrics_aggr_fn=note_round,
        )
        strategy.start(grid, ArrayRecord(learning.build_network().state_dict()), rounds)

    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": core_count(), "include_dashboard": False, "log_to_driver": False},
    }
    run_simulation(server_app, client_app, clients, backend_config=backend)
    return finished


if __name__ == "__main__":
    outer_namespace, job, result = sys.argv[1:]
    require_isolation(outer_namespace)
    Path(result).write_text(json.dumps(simulate(*json.loads(job))))
