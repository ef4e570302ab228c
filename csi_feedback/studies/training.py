"""Training outside a 5G core: in one place, or by FedAvg, with the task's own training loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from nwdaf_ml.data import Samples
from nwdaf_ml.model import Arrays, Model
from nwdaf_ml.seeds import derive_seed
from nwdaf_ml.task import TrainingJob, add_by_name
from nwdaf_ml.torch_task import TorchTask

AnyTorchTask = TorchTask[Any, Any]

_Task = TypeVar("_Task", bound=AnyTorchTask)


def changed(task: _Task, **settings: Any) -> _Task:
    return type(task)(task.settings.model_copy(update=settings))


def first_model(task: AnyTorchTask, samples: Samples, seed: int) -> Model:
    statistics = task.statistics(samples) if task.needs_statistics else {}
    return task.initial_model(statistics, derive_seed(seed, "weights"))


def train(
    task: AnyTorchTask, samples: Samples, steps: int, seed: int, start: Model | None = None
) -> Model:
    """One whole learning-rate schedule, from new weights or from those of `start`."""
    model = start or first_model(task, samples, seed)
    job = TrainingJob(round=1, rounds=1, seed=derive_seed(seed, "batches"))
    return replace(
        model, weights=changed(task, local_steps=steps).train(model, samples, job).weights
    )


def federate(task: AnyTorchTask, clients: Sequence[Samples], steps: int, seed: int) -> Model:
    """FedAvg, in which the clients together see as many samples as `train` does.

    Each takes every step, on its share of the batch, and keeps its optimizer between rounds.
    """
    statistics = add_by_name(map(task.statistics, clients))
    model = task.initial_model(statistics, derive_seed(seed, "weights"))
    rounds = -(-steps // task.settings.local_steps)
    batch_size = max(1, round(task.settings.batch_size / len(clients)))
    local = changed(task, local_steps=round(steps / rounds), batch_size=batch_size)
    states: list[Arrays] = [{} for _ in clients]
    total = sum(map(len, clients))
    for number in range(1, rounds + 1):
        updates = []
        for place, samples in enumerate(clients):
            job_seed = derive_seed(seed, "batches", place, number)
            job = TrainingJob(number, rounds, job_seed, state=states[place])
            result = local.train(model, samples, job)
            states[place] = result.state
            updates.append({name: len(samples) / total * w for name, w in result.weights.items()})
        model = replace(model, weights=add_by_name(updates))
    return model
