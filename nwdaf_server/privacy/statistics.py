"""Under differential privacy the clients send no statistics, but some tasks need them."""

from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Model
from nwdaf_ml.task import AnyTask


def model_without_statistics(task: AnyTask, seed: int) -> Model:
    try:
        return task.initial_model({}, seed)
    except (ArithmeticError, LookupError, ValueError) as error:
        raise InputError(
            f"task {task.name} needs the clients' statistics for its first model, "
            "and `differential_privacy` switches them off"
        ) from error
