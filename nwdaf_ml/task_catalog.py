"""The tasks that one NF is configured with, by Analytics ID."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from nwdaf_ml.errors import InputError
from nwdaf_ml.registry import TaskSpec, with_settings
from nwdaf_ml.task import AnyTask


def tasks_by_analytics_id(specs: Iterable[TaskSpec]) -> dict[str, AnyTask]:
    tasks: dict[str, AnyTask] = {}
    for task in (spec.build() for spec in specs):
        if tasks.setdefault(task.analytics_id, task) is not task:
            raise InputError(f"two tasks have the Analytics ID {task.analytics_id}")
    return tasks


def adjusted(task: AnyTask, settings: Mapping[str, Any]) -> AnyTask:
    """The same task with a peer's settings laid over its own."""
    own = task.settings.model_dump(mode="json")
    if own | dict(settings) == own:
        return task
    try:
        result = with_settings(type(task), own | dict(settings))
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InputError(f"task setting {place}: {fault['msg']}") from error
    if result.analytics_id != task.analytics_id:
        raise InputError("task settings cannot change the Analytics ID")
    return result
