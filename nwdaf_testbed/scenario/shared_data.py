"""Refuses a scenario whose consumer would test on data that some NF trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.data import DataRequest, Samples, Split
from nwdaf_ml.data.files import content_digest, files_of
from nwdaf_ml.errors import InputError
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.task import AnyTask
from nwdaf_testbed.scenario.schema import Scenario

_PARTITION = "partition.data"
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_MOST_LINES = 1_000_000
_LONGEST_LINE = 10_000
# Independent files share at most 1/e of their unique lines by chance, so this share means a copy.
_LEAST_SHARED = 0.9


@dataclass(frozen=True)
class _File:
    path: Path

    def is_copy_of(self, other: "_File") -> bool:
        if self.path.is_file() and self.path.stat().st_size != other.path.stat().st_size:
            return False
        return self.path == other.path or content_digest(self.path) == content_digest(other.path)

    def shares_lines_with(self, other: "_File") -> bool:
        """Whether one table is the other saved again, sorted, or cut down."""
        if not all(each.path.suffix.lower() in _TEXT_SUFFIXES for each in (self, other)):
            return False
        fewer, more = sorted((self._lines, other._lines), key=len)
        if np.array_equal(fewer, more):
            return True
        unique = _occurring_once(fewer)
        shared = np.isin(unique, _occurring_once(more)).sum()
        # One shared line is the header.
        return bool(shared > max(1, len(fewer) / 2) and shared >= _LEAST_SHARED * len(unique))

    @cached_property
    def _lines(self) -> NDArray[np.int64]:
        with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = islice(iter(partial(file.readline, _LONGEST_LINE), ""), _MOST_LINES)
            return np.sort(np.fromiter(map(hash, filter(None, map(str.strip, lines))), np.int64))


@dataclass(frozen=True)
class _Source:
    """One `data` entry of the scenario."""

    key: str
    task: AnyTask
    data: dict[str, Any]

    @cached_property
    def paths(self) -> list[Path]:
        return files_of(self.task.data_type.model_validate(self.data))

    @cached_property
    def files(self) -> list[_File]:
        return [_File(path) for path in self.paths if path.exists()]

    def load(self, split: Split, seed: int) -> Samples:
        data = self.task.data_type.model_validate(self.data)
        return self.task.load(data, DataRequest(seed, self.key, split))


def refuse_shared_test_data(scenario: Scenario, *, data_is_here: bool) -> None:
    """Where the files are on other machines, only the entries themselves can be compared."""
    tests = [source for source in _test_sources(scenario) if source.paths]
    if not tests:
        return
    for training, test in product(_training_sources(scenario), tests):
        # A partition keeps its own test share apart.
        is_apart = training.key == test.key == _PARTITION
        if is_apart or training.task.analytics_id != test.task.analytics_id:
            continue
        if data_is_here:
            path = _shared_file(training, test, scenario.seed)
        else:
            path = test.paths[0] if training.data == test.data else None
        if path:
            raise InputError(
                f"{test.key} would test on samples that {training.key} trains on ({path}): "
                "give the consumer data of its own, or divide one file with `partition` alone"
            )


def _shared_file(training: _Source, test: _Source, seed: int) -> Path | None:
    for trained, tested in product(training.files, test.files):
        if trained.is_copy_of(tested):
            # Other keys may pick different parts of one file, so the samples decide.
            if _overlap(training.load("train", seed), test.load("test", seed)):
                return trained.path
        elif trained.shares_lines_with(tested):
            return trained.path
    return None


def _overlap(training: Samples, test: Samples) -> bool:
    names = sorted(training.arrays.keys() & test.arrays.keys())

    def hashes(samples: Samples) -> Iterator[int]:
        for sample in zip(*(samples.arrays[name] for name in names), strict=True):
            yield hash(tuple(np.asarray(part).tobytes() for part in sample))

    return not set(hashes(test)).isdisjoint(hashes(training))


def _occurring_once(values: NDArray[np.int64]) -> NDArray[np.int64]:
    distinct, counts = np.unique(values, return_counts=True)
    return np.extract(counts == 1, distinct)


def _test_sources(scenario: Scenario) -> Iterator[_Source]:
    for index, consumer in enumerate(scenario.consumers):
        spec = consumer.task or scenario.task
        if consumer.data is not None:
            key = f"other_consumers.{index - 1}" if index else "consumer"
            yield _Source(f"{key}.data", spec.build(), consumer.data)
        elif scenario.partition and scenario.partition.test_share:
            yield _Source(_PARTITION, scenario.task.build(), scenario.partition.data)
        yield from _drift_sources(scenario, [consumer.name], spec)


def _training_sources(scenario: Scenario) -> Iterator[_Source]:
    for index, client in enumerate(scenario.clients):
        if client.external or client.aggregates:
            continue
        spec = client.task or scenario.task
        if scenario.partition and not client.data:
            yield _Source(_PARTITION, scenario.task.build(), scenario.partition.data)
        else:
            yield _Source(f"clients.{index}.data", spec.build(), client.data)
        for place, other in enumerate(client.other_tasks):
            key = f"clients.{index}.other_tasks.{place}.data"
            yield _Source(key, other.task.build(), other.data)
        yield from _drift_sources(scenario, client.names, spec)
    for index, server in enumerate(scenario.servers):
        if server.data is not None:
            key = f"other_servers.{index - 1}" if index else "server"
            yield _Source(f"{key}.data", (server.task or scenario.task).build(), server.data)


def _drift_sources(scenario: Scenario, names: list[str], spec: TaskSpec) -> Iterator[_Source]:
    for index, event in enumerate(scenario.events):
        if event.data is not None and event.nf in names:
            yield _Source(f"events.{index}.data", spec.build(), event.data)
