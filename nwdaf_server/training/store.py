"""The stored documents of the FL processes.

Only a process's runner changes its state. Other code stores a subscription or a degradation, and
then wakes the runner.
"""

import hashlib
import secrets
from typing import Any

import orjson
from pydantic import BaseModel, Field

from nwdaf_sbi.storage.store import Documents, Store
from nwdaf_sbi.types.common import TimeWindow
from nwdaf_sbi.types.provision import EventFilter, MLRepEventCondition
from nwdaf_server.core.state import ModelRequest, ProcessState
from nwdaf_server.provision.decision import Decision
from nwdaf_server.training.migration import VersionedDocument


class ProcessSpec(VersionedDocument):
    """What is to be learned. Consumers who want the same share one process."""

    analytics_id: str
    event_filter: EventFilter
    period: TimeWindow | None = None
    task_settings: dict[str, Any]
    decision: Decision
    ml_corre_id: str = Field(default_factory=lambda: f"fl-{secrets.token_hex(8)}")

    @property
    def key(self) -> str:
        wanted = self.model_dump(
            mode="json", exclude={"format", "decision", "ml_corre_id"}, exclude_none=True
        )
        return hashlib.sha256(orjson.dumps(wanted, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


class ProcessSubscription(VersionedDocument):
    """What one subscriber wants of one process. That of `autostart` has no `notif_uri`."""

    model_request: ModelRequest = ModelRequest()
    notif_uri: str | None = None
    notif_corre_id: str | None = None
    http1: bool = False
    features: int = 0
    report_when: MLRepEventCondition | None = None
    one_time: bool = False


class StoredState(VersionedDocument):
    state: ProcessState


class Degradation(BaseModel):
    """When consumers last reported that the delivered model has become too inaccurate."""

    at: float


class ProcessStore:
    """The documents of all processes, each keyed by `ProcessSpec.key`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.specs = Documents(store, "process-spec", ProcessSpec)
        self.states = Documents(store, "process-state", StoredState)
        self.degradations = Documents(store, "degradation", Degradation)

    def subscriptions(self, process_key: str) -> Documents[ProcessSubscription]:
        """By subscription ID."""
        # The kind is part of the stored key, so it keeps its first name.
        return Documents(self._store, f"wish/{process_key}", ProcessSubscription)

    def state(self, process_key: str) -> ProcessState:
        stored = self.states.get(process_key)
        return stored.state if stored else ProcessState()
