"""A scenario's clients, data and task, federated in one process without NFs."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness.federation import Federation
from nwdaf_ml.data import DataRequest, Samples, Split
from nwdaf_ml.registry import with_settings
from nwdaf_testbed.scenario.loading import load_scenario

DEMO = Path(__file__).parents[1] / "nwdaf_testbed" / "demo.yaml"


class ScenarioFederation(Federation):
    def __init__(self, path: Path, overrides: Iterable[str] = ()) -> None:
        scenario = load_scenario(path, overrides)
        self.task, self.seed = scenario.task.build(), scenario.seed
        self.rounds = scenario.consumer.max_rounds
        sources = {name: client.data for client in scenario.clients for name in client.names}
        self.names = list(sources)
        self.training = [self.load(data, name, "train") for name, data in sources.items()]
        self.validation = [self.load(data, name, "validation") for name, data in sources.items()]
        self.consumer = scenario.consumer

    def load(self, data: dict, owner: str, split: Split) -> Samples:
        return self.task.load(self.task.data_type(**data), DataRequest(self.seed, owner, split))

    def consumer_data(self, split: Split, **changes: object) -> Samples:
        return self.load(self.consumer.data | changes, self.consumer.name, split)

    def as_one_client(self, members: list[int]) -> "ScenarioFederation":
        """One client with these members' data, which takes the steps of all the clients."""
        single, parts = copy.copy(self), [self.training[member] for member in members]
        steps = self.task.settings.local_steps * len(self.training)
        settings = self.task.settings.model_dump() | {"local_steps": steps}
        single.task = with_settings(type(self.task), settings)
        arrays = {key: np.concatenate([p.arrays[key] for p in parts]) for key in parts[0].arrays}
        single.training = [replace(parts[0], arrays=arrays)]
        single.validation = [self.validation[member] for member in members]
        return single
