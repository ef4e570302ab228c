"""One report from the MTLF, as the consumer reads it."""

from dataclasses import dataclass, field
from datetime import datetime

from fl_consumer.settings import ModelRequestOptions
from nwdaf_ml.task import Metric
from nwdaf_sbi.types.provision import MLEventNotif, ModelLocation
from nwdaf_sbi.types.vendor import Outcome, TrainingProgress, VendorMember


@dataclass(frozen=True)
class Progress:
    round: int
    score: float | None
    """The task's main metric on the clients' validation data."""
    percent: int | None
    """The same as the standard carries it."""
    model: ModelLocation | None = field(repr=False)
    metrics: dict[str, float] = field(default_factory=dict)
    spread: dict[str, float] = field(default_factory=dict)
    """Of the main metric, across clients."""
    outcome: Outcome | None = None
    """Set on the last report of a training."""
    reason: str | None = None
    degraded: bool = False
    """The model in use has become worse, and retraining begins."""
    process: str | None = None
    sequence: int = 0
    trained_at: datetime | None = None
    stored: bool = False
    """The MTLF had the model before this subscription asked for it."""


def read_progress(
    vendor: VendorMember,
    notif: MLEventNotif,
    request: ModelRequestOptions,
    metric: Metric | None,
    number: int,
) -> Progress:
    """`number` counts the reports from 1, for MTLFs that do not number their rounds."""
    details = notif.addModelInfo[0] if notif.addModelInfo else None
    percent = details.accMLModel if details else None
    degraded = bool(details and details.mlDegradInd)
    if ours := vendor.read(notif, TrainingProgress):
        return Progress(
            ours.round,
            ours.metrics.get(ours.metric or ""),
            percent,
            notif.location if ours.hasModel else None,
            ours.metrics,
            ours.spread,
            ours.outcome,
            ours.reason,
            degraded,
            ours.process,
            ours.sequence,
            ours.trainedAt,
            ours.stored,
        )
    round = number * (request.report_every or 1)
    # A percentage says nothing about a score in another unit, nor about a target in that unit.
    score = percent / 100 if percent is not None and metric and metric.is_fraction else None
    outcome, reason = (None, None) if degraded else _own_verdict(request, round, percent, score)
    return Progress(
        round, score, percent, notif.location, {}, {}, outcome, reason, degraded, None, number
    )


def _own_verdict(
    request: ModelRequestOptions, round: int, percent: int | None, score: float | None
) -> tuple[Outcome, str] | tuple[None, None]:
    """The standard has no way to say that training has ended, so the consumer decides."""
    target = None if score is None else request.target
    if percent is None or (target is None and request.max_rounds is None):
        return "stopped", "the MTLF provided a model"
    if score is not None and target is not None and score >= target:
        return "target_reached", f"the accuracy {score} reached the target {target}"
    if request.max_rounds is not None and round >= request.max_rounds:
        return "max_rounds", f"the limit of {request.max_rounds} rounds was reached"
    return None, None
