"""What Release 18 lacks, carried in a vendor-specific member (TS 29.500 clause 6.6.3).

A peer that ignores all of it still completes a round.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import Field

from nwdaf_sbi.types.common import SbiModel, Uinteger

ExchangeKind = Literal["statistics", "train", "evaluate"]
Outcome = Literal["target_reached", "saturated", "max_rounds", "stopped", "failed"]


class Extension(SbiModel):
    """The content of the vendor-specific member of one kind of object."""


class FileDigest(Extension):
    """In MLEventNotif and AdditionalMLModelInformation: the file behind the address."""

    size: Uinteger | None = None
    blake3: str | None = None


class ModelWish(Extension):
    """In a provision subscription's MLEventSubscription."""

    maxRounds: int | None = Field(None, ge=1)
    target: float | None = None
    """The exact validation score at which to stop."""
    taskSettings: dict[str, Any] | None = None


class TrainingProgress(Extension):
    """In the MLEventNotif of a provision notification."""

    process: str
    """The `mlCorreId`."""
    sequence: Uinteger
    """Rises with every report of one FL process, so that a repeated one can be told."""
    round: Uinteger
    metric: str | None = None
    metrics: dict[str, float] = Field(default_factory=dict)
    spread: dict[str, float] = Field(default_factory=dict)
    """Of the main metric, across clients."""
    outcome: Outcome | None = None
    """Present once training has ended."""
    reason: str | None = None
    hasModel: bool = True
    """False if training failed before there was a model: the address then leads nowhere."""


class TaskOffer(Extension):
    """In a training subscription's MLEventSubscription."""

    taskSettings: dict[str, Any]


class Participation(Extension):
    """In the answer to a training subscription. It also marks a client that knows these members."""

    numSamples: Uinteger | None = None


class ExchangeOrder(Extension):
    """In a training subscription or its patch: what this `roundInd` is for."""

    kind: ExchangeKind | None = None
    round: int = Field(1, ge=1)
    rounds: int = Field(1, ge=1)
    config: dict[str, Any] = Field(default_factory=dict)
    lastCounted: Uinteger = 0
    """The `roundInd` of this client's last update that entered the global model."""


class ExchangeReport(Extension):
    """In StatusReportInfo."""

    numSamples: int | None = None
    baseModelId: Uinteger | None = None
    """The model that was trained from, or scored."""
    metrics: dict[str, float] = Field(default_factory=dict)
    sums: dict[str, float] = Field(default_factory=dict)
    computeSeconds: float = 0.0
    downloadSeconds: float = 0.0
    downloadBytes: Uinteger = 0
    failure: str | None = None


class ExactAccuracy(Extension):
    """In MLModelAccuracyInfo."""

    value: float


class FlActivity(Extension):
    """In an FL server's MlAnalyticsInfo."""

    doingFl: bool = False


_Carrier = TypeVar("_Carrier", bound=SbiModel)
_Content = TypeVar("_Content", bound=Extension)


@dataclass(frozen=True)
class VendorMember:
    """Reads and writes the member named after one IANA enterprise number."""

    enterprise_number: str

    @property
    def name(self) -> str:
        return f"vendorSpecific-{self.enterprise_number}"

    def attach(self, carrier: _Carrier, content: Extension) -> _Carrier:
        return carrier.model_copy(update={self.name: content.wire()})

    def read(self, carrier: SbiModel | None, content_type: type[_Content]) -> _Content | None:
        """Return the content, if any. A malformed one raises pydantic's ValidationError."""
        content = (carrier.model_extra or {}).get(self.name) if carrier else None
        return None if content is None else content_type.model_validate(content)
