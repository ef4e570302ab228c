"""Federated training without a network: a task and a strategy, called as the NFs call them."""

import csv
import json
from dataclasses import replace

from nwdaf_ml.data import DataRequest
from nwdaf_ml.data.partition import Partition, Share
from nwdaf_ml.model import decode_arrays, decode_model, encode_arrays, encode_model
from nwdaf_ml.seeds import derive_seed
from nwdaf_ml.task import TrainingJob, add_by_name
from nwdaf_server.aggregation import Aggregator, Update
from nwdaf_server.strategy_settings import StrategySpec


class Federation:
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
        model, aggregator = self.initial_model(), Aggregator(StrategySpec(**strategy))
        clients = {f"nf-{index}": samples for index, samples in enumerate(self.training)}
        states = {client: {} for client in clients}
        for round_ in range(1, rounds + 1):
            updates = []
            configs = aggregator.configure(round_, model.weights, list(clients), self.seed)
            for client, config in configs.items():
                seed = derive_seed(self.seed, client, round_)
                job = TrainingJob(round_, rounds, seed, config, states[client])
                result = self.task.train(model, clients[client], job)
                states[client], weights = result.state, result.weights
                if tamper and client == "nf-0":
                    weights = tamper(model.weights, weights)
                updates.append(Update(client, len(clients[client]), result.metrics, weights.copy))
            model = replace(model, weights=aggregator.aggregate(round_, model.weights, updates))
            yield model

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
