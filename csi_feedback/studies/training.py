"""Training outside a 5G core: in one place, or by FedAvg, with the task's own training loop."""

from dataclasses import replace
from typing import Any

from nwdaf_ml.data import Samples
from nwdaf_ml.model import Model
from nwdaf_ml.seeds import derive_seed
from nwdaf_ml.task import TrainingJob
from nwdaf_ml.torch_task import TorchTask

AnyTorchTask = TorchTask[Any, Any]


def first_model(task: AnyTorchTask, samples: Samples, seed: int) -> Model:
    statistics = task.statistics(samples) if task.needs_statistics else {}
    return task.initial_model(statistics, derive_seed(seed, "weights"))


def train(
    task: AnyTorchTask, samples: Samples, steps: int, seed: int, start: Model | None = None
) -> Model:
    """One whole learning-rate schedule, from new weights or from those of `start`."""
    model = start or first_model(task, samples, seed)
    at_once = type(task)(task.settings.model_copy(update={"local_steps": steps}))
    job = TrainingJob(round=1, rounds=1, seed=derive_seed(seed, "batches"))
    return replace(model, weights=at_once.train(model, samples, job).weights)
