"""A task, its clients' data and the means to write such data, for benchmarks and tests."""

import csv
import json
from dataclasses import replace

from nwdaf_ml.data import DataRequest
from nwdaf_ml.data.partition import Partition, Share
from nwdaf_ml.model import decode_arrays, decode_model, encode_arrays, encode_model
from nwdaf_ml.strategy_settings import StrategySpec
from nwdaf_ml.task import add_by_name
from nwdaf_ml.training.simulation import SimulatedClient, train_federated


class TamperingClient(SimulatedClient):
    """Sends `tamper(start, end)` in place of the weights that it has trained."""

    def __init__(self, honest, tamper):
        super().__init__(**vars(honest))
        self._tamper = tamper

    def train(self, model, *job):
        result = super().train(model, *job)
        return replace(result, weights=self._tamper(model.weights, result.weights))


class Federation:
    """Statistics, the first model and scores pass through their encodings, as between NFs."""

    def __init__(self, task, data, clients=None, seed=1, **partition):
        """`data` is a list with each client's settings, or one for `clients` to divide."""
        self.task, self.seed = task, seed

        def load(settings, index, split):
            share = clients and Share(
                partition=Partition(**partition), clients=clients, index=index
            )
            request = DataRequest(seed, f"nf-{index}", split, share=share)
            return task.load(task.data_type(**settings), request)

        sources = list(enumerate([data] * clients if clients else data))
        self.training = [load(settings, index, "train") for index, settings in sources]
        self.validation = [load(settings, index, "validation") for index, settings in sources]
        self.test = load(data, None, "test") if clients else None

    def initial_model(self):
        sent = (encode_arrays(self.task.statistics(samples)) for samples in self.training)
        model = self.task.initial_model(add_by_name(map(decode_arrays, sent)), self.seed)
        return decode_model(encode_model(model))

    def models(self, rounds, tamper=None, **strategy):
        """Yield each round's model. `tamper(start, end)` replaces the first client's update."""
        clients = {
            f"nf-{index}": SimulatedClient(self.task, samples, self.seed, (f"nf-{index}",))
            for index, samples in enumerate(self.training)
        }
        if tamper:
            clients["nf-0"] = TamperingClient(clients["nf-0"], tamper)
        start = self.initial_model()
        return train_federated(clients, start, rounds, StrategySpec(**strategy), self.seed)

    def train(self, rounds, **options):
        return list(self.models(rounds, **options))[-1]

    def score(self, model, parts=None):
        sums = (self.task.evaluate(model, part) for part in parts or self.validation)
        return self.task.metrics(add_by_name(json.loads(json.dumps(each)) for each in sums))


def reversed_tenfold(start, end):
    """A poisoning client's update."""
    return {name: start[name] - 10 * (end[name] - start[name]) for name in start}


def write_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return {"file": path}


def write_dataset(path, dataset):
    """Write one of scikit-learn's data sets, with its target in the column `y`."""
    features = dict(zip(dataset.feature_names, dataset.data.T, strict=True))
    return write_csv(path, features | {"y": dataset.target})
