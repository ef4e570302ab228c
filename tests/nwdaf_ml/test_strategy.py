import os
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from nwdaf_ml.aggregation import Aggregator, Update, node_id
from nwdaf_ml.aggregation.catalog import FLOWER_STRATEGIES
from nwdaf_ml.errors import InputError
from nwdaf_ml.strategy_settings import StrategySpec

CLIENTS = [f"client-{index}" for index in range(7)]
ARGUMENTS = {
    "FedAvgM": {"server_momentum": 0.9, "server_learning_rate": 0.7},
    "FedProx": {"proximal_mu": 0.1},
    "Krum": {"num_malicious_nodes": 1},
    "MultiKrum": {"num_malicious_nodes": 1, "num_nodes_to_select": 3},
    "Bulyan": {"num_malicious_nodes": 1},
    "QFedAvg": {"client_learning_rate": 0.1, "q": 0.5},
}


def spec(name="FedAvg", **arguments):
    return StrategySpec(name=name, **ARGUMENTS.get(name, {}) | arguments)


def first_weights():
    random = np.random.default_rng(0)
    # Not in alphabetical order, and of one shape, so that a mix-up would pass unnoticed.
    return {name: random.normal(size=(3, 4)).astype(np.float32) for name in ("z", "a", "m")}


def trained(weights, round_, client):
    random = np.random.default_rng([round_, CLIENTS.index(client)])
    moved = {
        name: np.asarray(tensor + random.normal(size=tensor.shape), tensor.dtype)
        if tensor.dtype.kind == "f"
        else np.asarray(tensor + (name == "steps") * 20, tensor.dtype)
        for name, tensor in weights.items()
    }
    for tensor in moved.values():
        tensor.flags.writeable = False
    return Update(client, int(random.integers(10, 99)), {"loss": random.random()}, lambda: moved)


def run(strategy, weights, rounds=3, restart=False):
    aggregator = Aggregator(strategy)
    for round_ in range(1, rounds + 1):
        if restart:
            aggregator = Aggregator(strategy, aggregator.state())
        chosen = aggregator.configure(round_, weights, CLIENTS, seed=1)
        updates = [trained(weights, round_, client) for client in reversed(chosen)]
        weights = aggregator.aggregate(round_, weights, updates)
    return weights


def run_flower(name, weights):
    from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
    from flwr.serverapp import strategy as flower

    def record(arrays):
        return ArrayRecord({key: Array(array) for key, array in arrays.items()})

    strategy = getattr(flower, name)(**ARGUMENTS.get(name, {}))
    grid = SimpleNamespace(get_node_ids=lambda: list(range(len(CLIENTS))))
    for round_ in (1, 2, 3):
        sent = strategy.configure_train(round_, record(weights), ConfigRecord(), grid)
        replies = []
        for message in sorted(sent, key=lambda message: message.metadata.dst_node_id):
            update = trained(weights, round_, CLIENTS[message.metadata.dst_node_id])
            metrics = {"num-examples": update.samples, "train_loss": update.metrics["loss"]}
            content = {"arrays": record(update.load()), "metrics": MetricRecord(metrics)}
            replies.append(Message(RecordDict(content), reply_to=message))
        arrays, _ = strategy.aggregate_train(round_, replies)
        weights = {key: array.numpy().astype(np.float32) for key, array in arrays.items()}
    return weights


def assert_same_bits(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("name", FLOWER_STRATEGIES)
def test_equals_flower_called_directly(name, restart, monkeypatch):
    collections = []
    monkeypatch.setattr("gc.collect", lambda: collections.append(name))  # Flower's are slow.
    found = run(spec(name), first_weights(), restart=restart)
    assert len(collections) <= 3  # One a round at most, not one for each client.
    assert_same_bits(found, run_flower(name, first_weights()))


@pytest.mark.parametrize("name", FLOWER_STRATEGIES)
def test_integer_buffers_stay_whole(name):
    buffers = {"steps": np.array(0), "index": np.arange(5, dtype=np.int32), "mask": np.eye(2) > 0}
    found = run(spec(name), first_weights() | buffers)
    assert_same_bits({key: found[key] for key in buffers}, buffers | {"steps": np.array(60)})


def test_a_server_optimiser_cannot_make_a_variance_negative():
    weights = {"w": np.ones(2, np.float32), "norm.running_var": np.full(2, 0.02, np.float32)}
    halved = {name: tensor / 2 for name, tensor in weights.items()}
    aggregator = Aggregator(spec("FedAdam", eta=1.0))
    aggregator.configure(1, weights, ["a"], 1)
    found = aggregator.aggregate(1, weights, [Update("a", 5, {}, lambda: halved)])
    np.testing.assert_allclose(found["norm.running_var"], 0.01)


def test_averaging_holds_one_update_at_a_time():
    alive, most = weakref.WeakValueDictionary(), []

    def load():
        most.append(len(alive))
        alive[len(most)] = tensor = np.ones(4, np.float32)
        return {"w": tensor}

    weights, clients = {"w": np.zeros(4, np.float32)}, [str(index) for index in range(200)]
    aggregator = Aggregator(spec())
    aggregator.configure(1, weights, clients, 1)
    aggregator.aggregate(1, weights, [Update(client, 1, {}, load) for client in clients])
    assert len(most) == 200
    assert max(most) <= 1


def test_configure_neither_waits_nor_draws_from_the_process_generator():
    lonely = Aggregator(spec("FedProx", proximal_mu="1e-3", min_available_nodes=50))
    config = lonely.configure(4, first_weights(), ["a"], 1)
    assert config == {"a": {"proximal-mu": 0.001, "server-round": 4}}

    def chosen(round_, clients):
        return tuple(Aggregator(spec(fraction_train=0.5)).configure(round_, {}, clients, 1))

    assert len(chosen(1, CLIENTS)) == 3
    assert chosen(1, CLIENTS) == chosen(1, CLIENTS[::-1])
    assert len({chosen(round_, CLIENTS) for round_ in range(9)}) > 3


USER_STRATEGIES = """
from collections import defaultdict
import numpy as np
from flwr.app import Array, ConfigRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

class Remembering(FedAvg):
    def __init__(self, step: float):
        super().__init__()
        self.step, self.losses, self.last = step, defaultdict(list), None
        self.random = np.random.default_rng(0)

    def configure_train(self, server_round, arrays, config, grid):
        for message in super().configure_train(server_round, arrays, config, grid):
            node = message.metadata.dst_node_id
            own = ConfigRecord({"node": node, "losses": self.losses[node]})
            message.content = RecordDict({"arrays": arrays, "config": own})
            yield message

    def aggregate_train(self, server_round, replies):
        for reply in replies:
            self.losses[reply.metadata.src_node_id].append(reply.content["metrics"]["loss"])
        arrays, metrics = super().aggregate_train(server_round, replies)
        if self.last is not None:
            drift = self.step * self.random.random() * self.last[0]["a"].numpy()
            arrays["a"] = Array(arrays["a"].numpy() + drift + self.last[1])
        self.last = (arrays.copy(), np.float32(server_round))
        return arrays, metrics

class Personalising(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        arrays["a"] = Array(arrays["a"].numpy() * 2)
        return super().configure_train(server_round, arrays, config, grid)
"""


@pytest.fixture
def user_file(tmp_path):
    path = tmp_path / "strategies.py"
    path.write_text(USER_STRATEGIES)
    return path


def test_a_users_strategy_knows_each_client_across_a_restart(user_file):
    strategy = StrategySpec.model_validate({"file": user_file, "class": "Remembering", "step": 0.5})
    weights, aggregator = first_weights(), Aggregator(strategy)
    aggregator.configure(1, weights, ["a", "b"], 1)
    updates = [
        Update("b", 1, {"loss": 2.0, "mine": 1.0}, lambda: weights),
        Update("a", 1, {"loss": 1.0}, lambda: weights),
    ]
    aggregator.aggregate(1, weights, updates)
    assert Aggregator(strategy, aggregator.state()).configure(2, weights, ["c", "b"], 1) == {
        "b": {"node": node_id("b"), "losses": [2.0]},
        "c": {"node": node_id("c"), "losses": []},
    }
    assert_same_bits(run(strategy, weights, 4, restart=True), run(strategy, weights, 4))


def test_a_model_changed_for_sending_is_refused_not_ignored(user_file):
    with pytest.raises(InputError, match="clients get the global model"):
        run(StrategySpec(file=user_file, class_name="Personalising"), first_weights())


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (spec("fedadam"), "did you mean FedAdam"),
        (spec("FedProx", proximal_m=1), "did you mean proximal_mu"),
        (spec("FedAdam", eta="fast"), "FedAdam's eta is 'fast'"),
        (spec("FedTrimmedAvg", beta=0.7), "must be in the range"),
        (spec(fraction_train=0), "fraction_train must be above 0"),
        (StrategySpec(name="QFedAvg"), "client_learning_rate"),
        (spec("QFedAvg", train_loss_key="other"), "needs a loss"),
        (spec("Bulyan", num_malicious_nodes=2), "needs 11 updates .* got 7"),
    ],
)
def test_errors_name_the_cause(strategy, message):
    with pytest.raises(InputError, match=message):
        run(strategy, first_weights())


def test_telemetry_is_off_and_settings_need_no_flower():
    script = """
import sys, nwdaf_ml.strategy_settings
assert "flwr" not in sys.modules
import nwdaf_ml.aggregation
from flwr.supercore import telemetry
assert telemetry.FLWR_TELEMETRY_ENABLED == "0" and "torch" not in sys.modules
"""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("FLWR")}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
