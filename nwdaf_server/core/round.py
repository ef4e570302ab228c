"""What an FL process asks of those who hold the data, be they FL clients or the MTLF itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Protocol

from nwdaf_ml.model import Arrays, Model
from nwdaf_ml.task import Metric
from nwdaf_ml.training.update_vector import Vector
from nwdaf_sbi.models.model_files import StoredFile
from nwdaf_sbi.storage.store import Transaction
from nwdaf_sbi.types.vendor import ClientResultExtension, ExchangeKind, SecureStep
from nwdaf_server.core.delta_history import DeltaHistory
from nwdaf_server.core.membership import Member, Members

Condition = Callable[[Members], bool]


@dataclass(frozen=True)
class SecureStage:
    """An exchange's part in secure aggregation."""

    id: str
    steps: Mapping[str, SecureStep]
    """By client name."""
    check: Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class RoundRequest:
    """One exchange."""

    kind: ExchangeKind
    round_ind: int
    round: int
    """The round in the record. It goes on counting through retrainings."""
    schedule: tuple[int, int] = (1, 1)
    """The round and the round limit that local training follows."""
    file: StoredFile | None = None
    model: Model | None = None
    configs: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """From the strategy, by client name."""
    delta_history: DeltaHistory = field(default_factory=DeltaHistory)
    coding: dict[str, Any] | None = None
    """With `delta_history`, for the clients that have taken up compression."""
    secure: SecureStage | None = None
    within_s: float = inf
    """The most time that it may take, extensions included."""


@dataclass(frozen=True)
class ClientResult:
    """A client's checked result."""

    report: ClientResultExtension
    load: Callable[[], Arrays] = dict
    """Returns its statistics or its update."""
    percent: int | None = None
    """The accuracy from a client that does not know the vendor-specific members."""


@dataclass(frozen=True)
class Score:
    """A global model's result on the clients' validation data."""

    metrics: dict[str, float] = field(default_factory=dict)
    percent: int | None = None
    spread: dict[str, float] = field(default_factory=dict)
    """Of the main metric, across clients."""
    clients: tuple[str, ...] = ()
    """Those who gave it."""

    @property
    def is_empty(self) -> bool:
        return not self.metrics and self.percent is None

    def value(self, metric: Metric | None) -> float | None:
        return self.metrics.get(metric.name) if metric else None


@dataclass(frozen=True)
class RoundStats:
    """What happened in the exchanges of one round."""

    started: float = 0.0
    clients: tuple[str, ...] = ()
    """Those whose update entered the model."""
    missed: dict[str, str] = field(default_factory=dict)
    bytes_down: int = 0
    bytes_up: int = 0
    implied_s: float = 0.0
    """By the clients' link and compute settings alone: each exchange waits for its slowest."""
    missed_scoring: dict[str, str] = field(default_factory=dict)
    """Those who were asked to score the round's model and have not answered."""

    def __add__(self, later: "RoundStats") -> "RoundStats":
        clients = later.clients or self.clients
        counted = set(clients)
        missed = {
            name: why for name, why in (later.missed | self.missed).items() if name not in counted
        }
        return RoundStats(
            self.started,
            clients,
            dict(sorted(missed.items())),
            self.bytes_down + later.bytes_down,
            self.bytes_up + later.bytes_up,
            self.implied_s + later.implied_s,
            self.missed_scoring,
        )


@dataclass(frozen=True)
class RoundResult:
    members: dict[str, Member]
    results: dict[str, ClientResult]
    """By NF instance ID, in the order of the clients' names."""
    stats: RoundStats
    mean: Vector | None = None
    """Under privacy, the mean update. The strategy gets nothing else."""


class Clients(Protocol):
    @property
    def min_clients(self) -> int: ...

    async def refresh_clients(
        self, members: Members, round: int, *, look_again: bool, until: Condition | None = None
    ) -> dict[str, Member]:
        """Update the membership, waiting a bounded time for `until`, or else `min_clients`."""

    async def exchange(
        self, round_request: RoundRequest, members: Members, chosen: Sequence[str]
    ) -> RoundResult: ...

    async def stop(self, members: Members, round_ind: int, reason: str) -> RoundStats:
        """Tell the members that training has stopped, and that they are to send no more."""

    def profile_of(self, client: str) -> dict[str, Any] | None: ...

    def release(self, transaction: Transaction, members: Members, model: StoredFile | None) -> None:
        """Tell the members that the process has ended."""
