"""Measures the tabular task: `python -m benchmarks.tabular_targets PART`, from the repository.

PART is accuracy, robustness, intervals or loading. Training runs in one process, without NFs.
"""

import argparse
import copy
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import datasets

from benchmarks.harness.federation import Federation, reversed_tenfold, write_csv, write_dataset
from nwdaf_ml.data import DataRequest
from nwdaf_ml.metrics import spread
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.task import AnyTask

ROUNDS = 20


def tabular(kind: str, **settings: object) -> AnyTask:
    return TaskSpec(name="tabular", kind=kind, target="y", **settings).build()


def show(label: str, values: list[float]) -> None:
    found = spread(values, higher_is_better=True)
    interval = f"{found.get('mean_low', np.nan):.4f} to {found.get('mean_high', np.nan):.4f}"
    print(f"{label:44} {found['mean']:9.4f}  ({interval}; {min(values):.4f} … {max(values):.4f})")


def test_score(federation: Federation, rounds: int = ROUNDS, **options: object) -> float:
    """The test score of the round that validates best."""
    metric = federation.task.metric
    best = (max if metric.higher_is_better else min)(
        federation.models(rounds, **options), key=lambda model: federation.score(model)[metric.name]
    )
    return float(federation.score(best, [federation.test])[metric.name])


def accuracy(folder: Path, seeds: range) -> None:
    """Ten clients against one that has all of their training rows."""
    for name, kind, dataset in (
        ("digits", "classification", datasets.load_digits()),
        ("diabetes", "regression", datasets.load_diabetes(scaled=False)),
    ):
        data, task, rows = write_dataset(folder / "data.csv", dataset), tabular(kind), []
        for seed in seeds:
            federation = Federation(task, data, 10, seed)
            pooled, parts = copy.copy(federation), federation.training
            arrays = {
                key: np.concatenate([p.arrays[key] for p in parts]) for key in parts[0].arrays
            }
            pooled.training = [replace(parts[0], arrays=arrays)]
            baseline = task.baseline(federation.initial_model(), federation.test)
            scores = test_score(federation), test_score(pooled), test_score(pooled, 10 * ROUNDS)
            ratios = scores[0] / scores[1], scores[0] / scores[2]
            rows.append((baseline.value, *scores, *ratios))
        labels = ("baseline", "federated", "pooled", "pooled, 10 x steps", "ratio", "ratio, 10 x")
        for label, values in zip(labels, zip(*rows, strict=True), strict=True):
            show(f"{name} {task.metric.name}: {label}", list(values))


def robustness(folder: Path, seeds: range) -> None:
    """One of ten clients sends its update reversed and ten times as large."""
    data = write_dataset(folder / "data.csv", datasets.load_digits())
    federations = [Federation(tabular("classification"), data, 10, seed) for seed in seeds]
    for name in ("FedAvg", "FedMedian", "FedTrimmedAvg"):
        for label, tamper in (("honest", None), ("poisoned", reversed_tenfold)):
            scores = [test_score(each, 10, name=name, tamper=tamper) for each in federations]
            show(f"digits accuracy: {name}, {label}", scores)


def intervals(folder: Path, seeds: range) -> None:
    """How many test values lie within the 95 % interval that the validation data gives."""

    def cases(random: np.random.Generator) -> dict[str, tuple[str, dict[str, Path]]]:
        inputs, steps = random.normal(size=(3, 20_000)), np.arange(20_000)
        target = inputs[0] * inputs[1] + inputs[2] + random.standard_t(3, 20_000)
        load = 50 + 25 * np.sin(steps * 2 * np.pi / 96) + 3 * random.standard_t(4, 20_000)
        table = dict(zip("abc", inputs, strict=True)) | {"y": target}
        diabetes = write_dataset(folder / "diabetes.csv", datasets.load_diabetes(scaled=False))
        return {
            "heavy-tailed regression": ("regression", write_csv(folder / "table.csv", table)),
            "daily load forecast": ("forecasting", write_csv(folder / "load.csv", {"y": load})),
            "diabetes": ("regression", diabetes),
        }

    covered: dict[str, list[float]] = {}
    for seed in seeds:
        for name, (kind, data) in cases(np.random.default_rng(seed)).items():
            federation = Federation(tabular(kind), data, 10, seed)
            model, test = federation.train(10), federation.test.arrays
            errors = np.abs(federation.task.predict(model, test["inputs"]) - test["target"])
            width = federation.score(model)["interval_95"]
            covered.setdefault(name, []).append(float(np.mean(errors <= width)))
    for name, values in covered.items():
        show(f"coverage: {name}", values)


def loading(folder: Path, seeds: range) -> None:
    """A timestamp and eight numeric columns."""
    for count in (10_000, 100_000, 1_000_000):
        values = np.random.default_rng(0).normal(50, 10, (8, count)).round(4)
        times = np.datetime64("2025-01-01T00:00:00") + 60 * np.arange(count)
        columns = {"time": times.astype(str), **dict(zip("abcdefgy", values, strict=True))}
        file = write_csv(folder / "big.csv", columns)["file"]
        for kind in ("regression", "forecasting"):
            task = tabular(kind, features=None if kind == "forecasting" else list("abcdefg"))
            arguments = task.data_type(file=file), DataRequest(1, "nf", "train")
            start = time.process_time()
            task.load(*arguments)
            seconds = time.process_time() - start
            tracemalloc.start()
            task.load(*arguments)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            size = f"{count:9,} rows, {file.stat().st_size / 1e6:5.1f} MB"
            print(f"{size}, {kind:11}: {seconds:5.2f} CPU s, peak {peak / 1e6:5.1f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, robustness, intervals, loading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[options.part](Path(scratch), range(1, options.seeds + 1))
