"""The settings and code that shape an MTLF's models. If they change, a stored model is outdated."""

from nwdaf_ml.fingerprint import fingerprint
from nwdaf_ml.task import AnyTask
from nwdaf_server.settings import ServerSettings

# Limits, deadlines and the like are left out, so that a training can go on under new ones.
_SHAPING_THE_MODEL = (
    "seed",
    "strategy",
    "selection",
    "clients_per_round",
    "compression",
    "secure_aggregation",
    "trained_by",
)


def settings_fingerprint(settings: ServerSettings, task: AnyTask, task_index: int) -> str:
    """The task's settings are no part of it: other settings make another process."""
    privacy, specs = settings.differential_privacy, [settings.task, *settings.other_tasks]
    return fingerprint(
        settings.model_dump(include=set(_SHAPING_THE_MODEL), exclude_defaults=True),
        privacy and (privacy.noise_multiplier, privacy.clipping_norm),
        task.name,
        specs[task_index].file,
    )
