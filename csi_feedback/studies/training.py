"""Training outside a 5G core: in one place, or by FedAvg, with the task's own training loop."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from nwdaf_ml.data import Samples
from nwdaf_ml.model import Model
from nwdaf_ml.seeds import derive_seed
from nwdaf_ml.strategy_settings import StrategySpec
from nwdaf_ml.task import TrainingJob
from nwdaf_ml.torch_task import TorchTask
from nwdaf_ml.training.simulation import SimulatedClient, initial_model, train_federated

AnyTorchTask = TorchTask[Any, Any]

_Task = TypeVar("_Task", bound=AnyTorchTask)


def changed(task: _Task, **settings: Any) -> _Task:
    return type(task)(task.settings.model_copy(update=settings))


def first_model(task: AnyTorchTask, samples: Samples, seed: int) -> Model:
    return initial_model(task, [samples], derive_seed(seed, "weights"))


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
    start = initial_model(task, clients, derive_seed(seed, "weights"))
    rounds = -(-steps // task.settings.local_steps)
    batch_size = max(1, round(task.settings.batch_size / len(clients)))
    local = changed(task, local_steps=round(steps / rounds), batch_size=batch_size)
    simulated = {
        str(place): SimulatedClient(local, samples, seed, ("batches", place))
        for place, samples in enumerate(clients)
    }
    models = train_federated(simulated, start, rounds, StrategySpec(name="FedAvg"), seed)
    return deque(models, maxlen=1).pop()
