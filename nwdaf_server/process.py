"""An FL process as a state machine without I/O: state and event in, state and effects out.

    idle -> select -> [initialise | prune] -> train -> evaluate -> select ... -> idle

The state is stored after every event, and each phase's work is safe to repeat.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from nwdaf_ml.task import Metric
from nwdaf_sbi.model_files import StoredFile
from nwdaf_sbi.types.vendor import Outcome
from nwdaf_server.cohort import Score, Tally
from nwdaf_server.compression_trail import Trail
from nwdaf_server.fine_tuning import fine_tuning_left, is_saturated, is_time_to_prune
from nwdaf_server.membership import Member, active
from nwdaf_server.privacy.budget import Spent
from nwdaf_server.settings import MtlfOptions

Phase = Literal["idle", "select", "initialise", "prune", "train", "evaluate"]


@dataclass(frozen=True)
class Goal:
    """When one subscriber has had enough."""

    max_rounds: int | None = None
    target: float | None = None
    needed_by: float | None = None


@dataclass(frozen=True)
class ScoredModel:
    file: StoredFile
    round: int
    score: Score = field(default_factory=Score)


@dataclass(frozen=True)
class Delivery:
    goal: Goal
    model: ScoredModel | None = None


@dataclass(frozen=True)
class ProcessState:
    phase: Phase = "idle"
    round_ind: int = 1
    """Numbers the exchanges, so that no late answer can pass for another's."""
    round: int = 0
    """The last round that produced a model."""
    rounds_before: int = 0
    """The rounds before the last retraining began."""
    round_limit: int = 1
    members: dict[str, Member] = field(default_factory=dict)
    chosen: tuple[str, ...] = ()
    """Who is asked in the current exchange."""
    failed_attempts: int = 0
    tally: Tally = field(default_factory=Tally)
    model: StoredFile | None = None
    strategy: StoredFile | None = None
    trail: Trail = field(default_factory=Trail)
    pruned_after: int | None = None
    """The round after which the model was pruned. The rounds since then fine-tune it."""
    spent: Spent | None = None
    scored: ScoredModel | None = None
    best_score: float | None = None
    rounds_without_gain: int = 0
    ending: Outcome | None = None
    """Why the last training ended."""
    delivered: ScoredModel | None = None
    deliveries: dict[str, Delivery] = field(default_factory=dict)
    reported: tuple[StoredFile, ...] = ()
    reports: int = 0
    retrained_at: float = 0.0

    @property
    def trained_rounds(self) -> int:
        return self.round - self.rounds_before

    @property
    def available(self) -> ScoredModel | None:
        """The model for someone who wants one now."""
        return self.delivered or self.scored

    def files(self) -> list[StoredFile | None]:
        """The retention rule: all that the state does not name is deleted."""
        models = [self.scored, self.delivered, *(each.model for each in self.deliveries.values())]
        return [
            self.model,
            self.strategy,
            *self.trail.files(),
            *self.reported,
            *(model.file for model in models if model),
            *(member.kept_state for member in self.members.values()),
        ]


@dataclass(frozen=True)
class Context:
    options: MtlfOptions
    metric: Metric | None
    learns_from_statistics: bool
    goals: Mapping[str, Goal]
    """By subscriber."""
    now: float
    is_due: Callable[["Report"], bool]
    """Whether a subscriber wants to hear a report."""


@dataclass(frozen=True)
class Reviewed:
    """Subscribers may have come or gone, or a model's accuracy in use has fallen."""

    degraded_at: float = 0.0


@dataclass(frozen=True)
class Selected:
    members: dict[str, Member]
    chosen: tuple[str, ...]
    started: float


@dataclass(frozen=True)
class Initialised:
    members: dict[str, Member]
    model: StoredFile
    tally: Tally
    trail: Trail = field(default_factory=Trail)


@dataclass(frozen=True)
class Pruned:
    members: dict[str, Member]
    model: StoredFile
    tally: Tally
    trail: Trail
    reason: str


@dataclass(frozen=True)
class Aggregated:
    members: dict[str, Member]
    model: StoredFile
    strategy: StoredFile | None
    tally: Tally
    trail: Trail = field(default_factory=Trail)
    spent: Spent | None = None


@dataclass(frozen=True)
class Evaluated:
    members: dict[str, Member]
    score: Score
    tally: Tally


@dataclass(frozen=True)
class TooFewAnswers:
    members: dict[str, Member]
    tally: Tally


@dataclass(frozen=True)
class Failed:
    members: dict[str, Member]
    reason: str


@dataclass(frozen=True)
class Record:
    event: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Report:
    subscriber: str
    model: ScoredModel | None
    previous: ScoredModel | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    degraded: bool = False


@dataclass(frozen=True)
class Release:
    """End the clients' subscriptions, handing them the final model."""

    members: dict[str, Member]
    model: StoredFile | None


Event = Reviewed | Selected | Initialised | Pruned | Aggregated | Evaluated | TooFewAnswers | Failed
Effect = Record | Report | Release
Step = tuple[ProcessState, list[Effect]]


def open_goals(state: ProcessState, goals: Mapping[str, Goal]) -> dict[str, Goal]:
    """The goals that still wait for a model. A goal that was changed waits again."""
    served = {key: delivery.goal for key, delivery in state.deliveries.items()}
    return {key: goal for key, goal in goals.items() if served.get(key) != goal}


def advance(state: ProcessState, event: Event, context: Context) -> Step:
    if isinstance(event, Reviewed):
        state, effects = _on_review(state, event, context)
    else:
        state, effects = _on_result(replace(state, members=event.members), event, context)
    effects = [each for each in effects if not isinstance(each, Report) or context.is_due(each)]
    if reports := [each for each in effects if isinstance(each, Report)]:
        files = dict.fromkeys((*state.reported, *(r.model.file for r in reports if r.model)))
        reported = tuple(files)[-context.options.keep_models :]
        state = replace(state, reports=state.reports + 1, reported=reported)
    return state, effects


def _on_result(state: ProcessState, event: Event, context: Context) -> Step:
    if isinstance(event, Selected):
        return _on_selected(state, event, context)
    if isinstance(event, Failed):
        return _fail(state, context, event.reason)
    assert not isinstance(event, Reviewed)
    state = replace(state, round_ind=state.round_ind + 1, tally=state.tally + event.tally)
    match event:
        case Initialised():
            return replace(state, phase="train", model=event.model, trail=event.trail), []
        case Pruned():
            state = replace(state, model=event.model, trail=event.trail, pruned_after=state.round)
            record = Record("model_pruned", {"after_round": state.round, "reason": event.reason})
            return replace(state, phase="train"), [record]
        case Aggregated():
            state = replace(
                state,
                round=state.round + 1,
                model=event.model,
                strategy=event.strategy,
                trail=event.trail,
                spent=event.spent or state.spent,
            )
            if context.metric is None:
                return _on_scored(state, Score(), context)
            answered = (key for key in state.chosen if _name(state, key) in event.tally.clients)
            return replace(state, phase="evaluate", chosen=tuple(answered)), []
        case Evaluated():
            return _on_scored(state, event.score, context)
        case TooFewAnswers():
            return _try_again(state, context)


def _on_review(state: ProcessState, event: Reviewed, context: Context) -> Step:
    deliveries = {key: each for key, each in state.deliveries.items() if key in context.goals}
    state = replace(state, deliveries=deliveries)
    if state.phase != "idle":
        if open_goals(state, context.goals):
            return state, []
        return _finish(state, "stopped", "no consumer is subscribed any more")
    if event.degraded_at > state.retrained_at and state.delivered and context.goals:
        return _retrain(replace(state, retrained_at=event.degraded_at), context)
    effects: list[Effect] = []
    for key, goal in open_goals(state, context.goals).items():
        if ending := _ending_of_finished(state, goal, context):
            state = _delivered(state, key, goal, state.delivered)
            effects.append(Report(key, state.delivered, None, *ending))
    if open_goals(state, context.goals):
        state = replace(state, phase="select", ending=None, rounds_without_gain=0)
    return state, effects


def _retrain(state: ProcessState, context: Context) -> Step:
    effects: list[Effect] = [Record("retraining_started", {"after_round": state.round})]
    effects += [Report(key, state.delivered, degraded=True) for key in context.goals]
    return replace(
        state,
        phase="select",
        rounds_before=state.round,
        # What was derived from the old data would hold the new model back.
        model=None if context.learns_from_statistics else state.model,
        strategy=None,
        scored=None,
        best_score=None,
        rounds_without_gain=0,
        ending=None,
        deliveries={},
    ), effects


def _on_selected(state: ProcessState, event: Selected, context: Context) -> Step:
    limits = [_round_limit(goal, context) for goal in open_goals(state, context.goals).values()]
    state = replace(
        state,
        phase="train" if state.model else "initialise",
        chosen=event.chosen,
        round_limit=max([state.trained_rounds + 1, *limits]),
        tally=state.tally if state.failed_attempts else Tally(started=event.started),
    )
    if state.model and is_time_to_prune(state, context.options):
        state = replace(state, phase="prune")
    names = sorted(_name(state, key) for key in event.chosen)
    return state, [Record("round_started", {"round": state.round + 1, "clients": names})]


def _try_again(state: ProcessState, context: Context) -> Step:
    missed = ", ".join(f"{name}: {why}" for name, why in list(state.tally.missed.items())[:5])
    # One more than it takes to drop the clients that miss, so that others get their turn.
    if state.failed_attempts >= context.options.max_misses:
        return _fail(state, context, f"too few clients answered ({missed})")
    state = replace(state, failed_attempts=state.failed_attempts + 1)
    everyone = tuple(active(state.members))
    if state.phase == "evaluate" and everyone:
        return replace(state, chosen=everyone), []
    # A model that nobody scored is trained on, but never delivered.
    effects = [_round_record(state, Score(), context)] if state.phase == "evaluate" else []
    return replace(state, phase="select"), effects


def _on_scored(state: ProcessState, score: Score, context: Context) -> Step:
    assert state.model
    model, previous = ScoredModel(state.model, state.round, score), state.scored
    scored = _track_gain(replace(state, scored=model, failed_attempts=0), context)
    goals = open_goals(state, context.goals)
    endings = {key: _ending(scored, model, goal, context) for key, goal in goals.items()}
    unasked = [
        key
        for key, member in active(state.members).items()
        if key not in state.chosen and member.name not in state.tally.missed
    ]
    if context.metric and unasked and any(endings.values()):
        # A choice of easy clients must not end the training, nor flatter the final score.
        return replace(state, chosen=(*state.chosen, *unasked)), []

    state = replace(scored, phase="select")
    effects = [_round_record(state, score, context)]
    for key, ending in endings.items():
        effects.append(Report(key, model, previous, *(ending or (None, None))))
        if ending:
            state = replace(_delivered(state, key, goals[key], model), delivered=model)
    final = [ending for ending in endings.values() if ending]
    if final and len(final) == len(endings):
        state, closing = _finish(state, *final[-1])
        effects += closing
    return state, effects


def _track_gain(state: ProcessState, context: Context) -> ProcessState:
    value = state.scored.score.value(context.metric) if state.scored else None
    if not (context.metric and context.options.saturation) or value is None:
        return state
    if state.pruned_after is not None:
        return state
    score = value if context.metric.higher_is_better else -value
    if state.best_score is None or score > state.best_score + context.options.saturation.min_gain:
        return replace(state, best_score=score, rounds_without_gain=0)
    return replace(state, rounds_without_gain=state.rounds_without_gain + 1)


def _ending(
    state: ProcessState, model: ScoredModel, goal: Goal, context: Context
) -> tuple[Outcome, str] | None:
    metric, saturation = context.metric, context.options.saturation
    value, target = model.score.value(metric), goal.target
    if metric and value is not None and target is not None and metric.reaches(value, target):
        return "target_reached", f"{metric.name} {value:.4f} reached the target {target}"
    if state.trained_rounds >= (limit := _round_limit(goal, context)):
        return "max_rounds", f"the limit of {limit} rounds was reached"
    if state.spent and state.spent.exhausted:
        return "stopped", f"the privacy budget is spent: epsilon is {state.spent.epsilon:.3g}"
    fine_tuned = state.phase == "idle" or not fine_tuning_left(state, context.options)
    if saturation and is_saturated(state, context.options) and fine_tuned:
        return "saturated", f"the score did not improve for {saturation.rounds} rounds"
    if goal.needed_by is not None and context.now >= goal.needed_by:
        return "stopped", "the time at which the model was needed has come"
    return None


def _ending_of_finished(
    state: ProcessState, goal: Goal, context: Context
) -> tuple[Outcome, str] | None:
    """Whether the model that is already there serves a newcomer."""
    if state.delivered is None or state.delivered != state.scored:
        return None
    if goal.max_rounds is None and goal.target is None and state.ending:
        return state.ending, "a trained model was there already"
    return _ending(state, state.delivered, goal, context)


def _fail(state: ProcessState, context: Context, reason: str) -> Step:
    effects: list[Effect] = []
    for key, goal in open_goals(state, context.goals).items():
        last_good = state.scored or state.delivered
        state = _delivered(state, key, goal, last_good)
        effects.append(Report(key, last_good, None, "failed", reason))
    state, closing = _finish(state, "failed", reason)
    return state, effects + closing


def _finish(state: ProcessState, outcome: Outcome, reason: str) -> Step:
    effects: list[Effect] = [
        Release(active(state.members), state.scored.file if state.scored else None),
        Record("training_finished", {"round": state.round, "outcome": outcome, "reason": reason}),
    ]
    return replace(
        state,
        phase="idle",
        # An exchange may have been cut short: its number is used up.
        round_ind=state.round_ind + 1,
        ending=outcome,
        trail=Trail(),
        pruned_after=None,
        members={},
        chosen=(),
        failed_attempts=0,
    ), effects


def _delivered(
    state: ProcessState, key: str, goal: Goal, model: ScoredModel | None
) -> ProcessState:
    return replace(state, deliveries=state.deliveries | {key: Delivery(goal, model)})


def _round_record(state: ProcessState, score: Score, context: Context) -> Effect:
    tally = state.tally
    assert state.model
    fields = {
        "round": state.round,
        "clients": list(tally.clients),
        "missed": tally.missed,
        "validation": score.value(context.metric),
        "bytes_down": tally.bytes_down,
        "bytes_up": tally.bytes_up,
        "seconds": round(context.now - tally.started, 4),
        "implied_seconds": round(tally.implied_s, 6),
        "model_id": state.model.model_id,
        "metrics": score.metrics,
        "spread": score.spread,
    }
    if state.spent:
        fields["privacy"] = {"epsilon": state.spent.epsilon, "delta": state.spent.delta}
    return Record("round_finished", fields)


def _round_limit(goal: Goal, context: Context) -> int:
    return min(goal.max_rounds or context.options.max_rounds, context.options.max_rounds)


def _name(state: ProcessState, key: str) -> str:
    return state.members[key].name
