"""An FL process as a state machine without I/O: state and event in, state and effects out.

    idle -> [verify] -> select -> [initialise | prune] -> train -> evaluate -> select ... -> idle

The state is stored after every event, and each phase's work is safe to repeat.
"""

from collections.abc import Mapping
from dataclasses import replace

from nwdaf_sbi.types.vendor import Outcome
from nwdaf_server.core import stored_model
from nwdaf_server.core.delta_history import DeltaHistory
from nwdaf_server.core.events import (
    Aggregated,
    Context,
    Damaged,
    Effect,
    Evaluated,
    Event,
    Failed,
    Initialised,
    LogEvent,
    NotifyConsumer,
    PhaseResult,
    Pruned,
    Selected,
    Started,
    SubscribersChanged,
    TooFewResults,
    Transition,
    UnsubscribeClients,
    Verified,
)
from nwdaf_server.core.fine_tuning import fine_tuning_left, is_saturated, is_time_to_prune
from nwdaf_server.core.membership import active
from nwdaf_server.core.quorum import accepted_score
from nwdaf_server.core.round import RoundStats, Score
from nwdaf_server.core.state import Delivery, ModelRequest, ProcessState, ScoredModel


def open_model_requests(
    state: ProcessState, model_requests: Mapping[str, ModelRequest]
) -> dict[str, ModelRequest]:
    """The goals that still wait for a model. A goal that was changed waits again."""
    served = {key: delivery.model_request for key, delivery in state.deliveries.items()}
    return {
        key: model_request
        for key, model_request in model_requests.items()
        if served.get(key) != model_request
    }


def advance(state: ProcessState, event: Event, context: Context) -> Transition:
    if isinstance(event, Started):
        state, effects = stored_model.on_started(state, event)
        if state.phase == "idle" and state.rests_on_clients and context.model_requests:
            # The clients may have been restarted with other data at the same time.
            state = replace(state, phase="verify")
    elif isinstance(event, Damaged):
        state, effects = stored_model.on_damaged(state, event)
    elif isinstance(event, SubscribersChanged):
        state, effects = _on_review(state, event, context)
    else:
        state, effects = _on_result(replace(state, members=event.members), event, context)
    effects = [
        each for each in effects if not isinstance(each, NotifyConsumer) or context.is_due(each)
    ]
    if reports := [each for each in effects if isinstance(each, NotifyConsumer)]:
        files = dict.fromkeys((*state.reported, *(r.model.file for r in reports if r.model)))
        reported = tuple(files)[-context.options.keep_models :]
        state = replace(state, reports=state.reports + 1, reported=reported)
    return state, effects


def _on_result(state: ProcessState, event: PhaseResult, context: Context) -> Transition:
    if isinstance(event, Verified):
        return _on_verified(state, event, context)
    if isinstance(event, Selected):
        return _on_selected(state, event, context)
    if isinstance(event, Failed):
        return _fail(state, context, event.reason, event.outcome)
    state = replace(state, round_ind=state.round_ind + 1)
    if isinstance(event, Evaluated):
        return _on_evaluated(state, event, context)
    state = replace(state, stats=state.stats + event.stats)
    match event:
        case Initialised():
            return replace(
                state, phase="train", model=event.model, delta_history=event.delta_history
            ), []
        case Pruned():
            state = replace(
                state,
                model=event.model,
                delta_history=event.delta_history,
                pruned_after=state.round,
            )
            record = LogEvent("model_pruned", {"after_round": state.round, "reason": event.reason})
            return replace(state, phase="train"), [record]
        case Aggregated():
            state = replace(
                state,
                round=state.round + 1,
                model=event.model,
                strategy=event.strategy,
                delta_history=event.delta_history,
                privacy_loss=event.privacy_loss or state.privacy_loss,
            )
            if context.metric is None:
                return _on_scored(state, Score(), context)
            chosen = _first_scorers(state, context)
            return replace(state, phase="evaluate", awaits_score=True, chosen=chosen), []
        case TooFewResults():
            return _try_again(state, context)


def _on_review(state: ProcessState, event: SubscribersChanged, context: Context) -> Transition:
    deliveries = {
        key: each for key, each in state.deliveries.items() if key in context.model_requests
    }
    state = replace(state, deliveries=deliveries)
    if state.phase == "verify":
        # It runs to its end even for nobody, so that the clients it has prepared are released.
        return state, []
    if state.phase != "idle":
        if open_model_requests(state, context.model_requests):
            return state, []
        return _finish(state, "stopped", "no consumer is subscribed any more")
    if event.degraded_at > state.retrained_at and state.delivered and context.model_requests:
        return _retrain(replace(state, retrained_at=event.degraded_at), context)
    if state.rests_on_clients and context.model_requests.keys() - state.deliveries.keys():
        return replace(state, phase="verify"), []
    return _serve(state, context)


def _on_verified(state: ProcessState, event: Verified, context: Context) -> Transition:
    """A new subscriber gets a stored model only if no client is known to have other data."""
    if not context.model_requests:
        return _serve(state, context)
    if reason := stored_model.other_data(state, state.members):
        return stored_model.restart(state, reason)
    if event.too_few:
        note = ", and its clients could not be asked whether their data has changed"
        state, effects = _serve(state, context, note)
        if state.phase == "idle":
            return state, effects
        state, failure = _fail(state, context, event.too_few)
        return state, effects + failure
    if absent := stored_model.absent_clients(state, state.members):
        return stored_model.restart(state, f"{absent} of the stored model's clients are gone")
    return _serve(stored_model.with_clients_noted(state), context)


def _serve(state: ProcessState, context: Context, note: str = "") -> Transition:
    """Give the stored model to those whom it serves, and train on for the others."""
    state, model = replace(state, phase="idle"), state.delivered
    effects: list[Effect] = []
    for key, model_request in open_model_requests(state, context.model_requests).items():
        if model and (ending := _ending_of_finished(state, model_request, context)):
            outcome, reason = ending[0], stored_model.as_stored(ending[1], model) + note
            state = _delivered(
                state, key, Delivery(model_request, outcome, reason, model, stored=True)
            )
            effects.append(NotifyConsumer(key, model, None, outcome, reason, stored=True))
    if open_model_requests(state, context.model_requests):
        return replace(state, phase="select", ending=None, rounds_without_gain=0), effects
    if state.members:
        effects.append(UnsubscribeClients(active(state.members), None))
    return replace(state, members={}), effects


def _retrain(state: ProcessState, context: Context) -> Transition:
    effects: list[Effect] = [LogEvent("retraining_started", {"after_round": state.round})]
    effects += [
        NotifyConsumer(key, state.delivered, degraded=True) for key in context.model_requests
    ]
    return replace(
        state,
        phase="select",
        rounds_before=state.round,
        # What was derived from the old data would hold the new model back.
        model=None if context.learns_from_statistics else state.model,
        strategy=None,
        awaits_score=False,
        scored=None,
        best_score=None,
        rounds_without_gain=0,
        ending=None,
        deliveries={},
    ), effects


def _on_selected(state: ProcessState, event: Selected, context: Context) -> Transition:
    if reason := stored_model.changed_data(state, state.members):
        return stored_model.restart(state, reason)
    state = stored_model.with_clients_noted(state)
    if state.awaits_score:
        stats = (
            state.stats if state.failed_attempts else replace(state.stats, started=event.started)
        )
        return replace(
            state, phase="evaluate", chosen=tuple(active(state.members)), stats=stats
        ), []
    limits = [
        _round_limit(model_request, context)
        for model_request in open_model_requests(state, context.model_requests).values()
    ]
    state = replace(
        state,
        phase="train" if state.model else "initialise",
        chosen=event.chosen,
        round_limit=max([state.trained_rounds + 1, *limits]),
        stats=state.stats if state.failed_attempts else RoundStats(started=event.started),
    )
    if state.model and is_time_to_prune(state, context.options):
        state = replace(state, phase="prune")
    names = sorted(_name(state, key) for key in event.chosen)
    return state, [LogEvent("round_started", {"round": state.round + 1, "clients": names})]


def _first_scorers(state: ProcessState, context: Context) -> tuple[str, ...]:
    """Those who trained, and as many others as a quorum needs."""
    members, trained = active(state.members), set(state.stats.clients)
    chosen = [key for key, member in members.items() if member.name in trained]
    others = [key for key, member in members.items() if member.name not in trained]
    return (*chosen, *others[: max(0, context.min_clients - len(chosen))])


def _on_evaluated(state: ProcessState, event: Evaluated, context: Context) -> Transition:
    missed, answered = event.stats.missed, set(event.answered)
    earlier = {
        name: why for name, why in state.stats.missed_scoring.items() if name not in answered
    }
    stats = state.stats + replace(event.stats, missed={})
    state = replace(state, stats=replace(stats, missed_scoring=earlier | missed))
    score = accepted_score(event.scores, len(answered), len(missed), context.min_clients)
    if score is None:
        return _try_again(state, context)
    return _on_scored(state, score, context)


def _missed(stats: RoundStats) -> dict[str, str]:
    scoring = {name: f"no score: {why}" for name, why in stats.missed_scoring.items()}
    return dict(sorted((scoring | stats.missed).items()))


def _try_again(state: ProcessState, context: Context) -> Transition:
    missed = ", ".join(f"{name}: {why}" for name, why in list(_missed(state.stats).items())[:5])
    # One more than it takes to drop the clients that miss, so that others get their turn.
    if state.failed_attempts >= context.options.max_misses:
        return _fail(state, context, f"too few clients answered ({missed})")
    state = replace(state, failed_attempts=state.failed_attempts + 1)
    everyone = tuple(active(state.members))
    if state.phase == "evaluate" and len(everyone) >= context.min_clients:
        return replace(state, chosen=everyone), []
    return replace(state, phase="select"), []


def _on_scored(state: ProcessState, score: Score, context: Context) -> Transition:
    assert state.model
    model, previous = ScoredModel(state.model, state.round, score, int(context.now)), state.scored
    scored = _track_gain(replace(state, scored=model, failed_attempts=0), context)
    model_requests = open_model_requests(state, context.model_requests)
    endings = {
        key: _ending(scored, model, model_request, context)
        for key, model_request in model_requests.items()
    }
    unasked = [
        key
        for key, member in active(state.members).items()
        if key not in state.chosen and member.name not in state.stats.missed
    ]
    if context.metric and unasked and any(endings.values()):
        # A choice of easy clients must not end the training, nor flatter the final score.
        return replace(state, chosen=(*state.chosen, *unasked)), []

    recent = (*state.recent, model.file)[-context.options.keep_models :]
    state = replace(scored, phase="select", awaits_score=False, recent=recent)
    effects = [_round_record(state, score, context)]
    for key, ending in endings.items():
        effects.append(NotifyConsumer(key, model, previous, *(ending or (None, None))))
        if ending:
            state = _delivered(state, key, Delivery(model_requests[key], *ending, model))
            state = replace(state, delivered=model)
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
    state: ProcessState, model: ScoredModel, model_request: ModelRequest, context: Context
) -> tuple[Outcome, str] | None:
    ending = _rule_that_ends(state, model, model_request, context)
    if ending and model.score.is_empty:
        return ending[0], f"{ending[1]}; the model is unscored"
    return ending


def _rule_that_ends(
    state: ProcessState, model: ScoredModel, model_request: ModelRequest, context: Context
) -> tuple[Outcome, str] | None:
    metric, saturation = context.metric, context.options.saturation
    value, target = model.score.value(metric), model_request.target
    if metric and value is not None and target is not None and metric.reaches(value, target):
        return "target_reached", f"{metric.name} {value:.4f} reached the target {target}"
    if state.trained_rounds >= (limit := _round_limit(model_request, context)):
        if state.trained_rounds > limit:
            had = f"the model has had {state.trained_rounds} rounds already"
            return "max_rounds", f"{had}, more than the limit of {limit}"
        if (model_request.max_rounds or 0) > limit:
            asked = f"the consumer asked for {model_request.max_rounds}"
            return "max_rounds", f"the server's limit of {limit} rounds was reached ({asked})"
        return "max_rounds", f"the limit of {limit} rounds was reached"
    if state.privacy_loss and state.privacy_loss.exhausted:
        return (
            "stopped",
            f"the privacy budget is spent: epsilon is {state.privacy_loss.epsilon:.3g}",
        )
    fine_tuned = state.phase == "idle" or not fine_tuning_left(state, context.options)
    if saturation and is_saturated(state, context.options) and fine_tuned:
        return "saturated", f"the score did not improve for {saturation.rounds} rounds"
    if model_request.needed_by is not None and context.now >= model_request.needed_by:
        return "stopped", "the time at which the model was needed has come"
    return None


def _ending_of_finished(
    state: ProcessState, model_request: ModelRequest, context: Context
) -> tuple[Outcome, str] | None:
    """Whether the model that is already there serves a newcomer."""
    if state.delivered is None or state.delivered != state.scored:
        return None
    if model_request.max_rounds is None and model_request.target is None and state.ending:
        # A later training that failed takes nothing from this model.
        outcome = "stopped" if state.ending == "failed" else state.ending
        return outcome, "a trained model was there already"
    return _ending(state, state.delivered, model_request, context)


def _fail(
    state: ProcessState, context: Context, reason: str, outcome: Outcome = "failed"
) -> Transition:
    effects = [_round_record(state, Score(), context)] if state.awaits_score else []
    last_good = state.scored or state.delivered
    # No round has been scored since an earlier training delivered it.
    stored = last_good is not None and last_good == state.delivered
    told = stored_model.as_stored(reason, last_good) if last_good and stored else reason
    for key, model_request in open_model_requests(state, context.model_requests).items():
        state = _delivered(state, key, Delivery(model_request, outcome, told, last_good, stored))
        effects.append(NotifyConsumer(key, last_good, None, outcome, told, stored=stored))
    if outcome != "failed":
        state = replace(state, delivered=state.scored)
    state, closing = _finish(state, outcome, reason)
    return state, effects + closing


def _finish(state: ProcessState, outcome: Outcome, reason: str) -> Transition:
    effects: list[Effect] = [
        UnsubscribeClients(active(state.members), state.scored.file if state.scored else None),
        LogEvent("training_finished", {"round": state.round, "outcome": outcome, "reason": reason}),
    ]
    return replace(
        state,
        phase="idle",
        # An exchange may have been cut short: its number is used up.
        round_ind=state.round_ind + 1,
        ending=outcome,
        delta_history=DeltaHistory(),
        pruned_after=None,
        members={},
        chosen=(),
        failed_attempts=0,
    ), effects


def _delivered(state: ProcessState, key: str, delivery: Delivery) -> ProcessState:
    return replace(state, deliveries=state.deliveries | {key: delivery})


def _round_record(state: ProcessState, score: Score, context: Context) -> Effect:
    stats = state.stats
    assert state.model
    fields = {
        "round": state.round,
        "clients": list(stats.clients),
        "missed": _missed(stats),
        "scored_by": list(score.clients),
        "validation": score.value(context.metric),
        "bytes_down": stats.bytes_down,
        "bytes_up": stats.bytes_up,
        "seconds": round(context.now - stats.started, 4),
        "implied_seconds": round(stats.implied_s, 6),
        "model_id": state.model.model_id,
        "metrics": score.metrics,
        "spread": score.spread,
    }
    if state.privacy_loss:
        fields["privacy"] = {
            "epsilon": state.privacy_loss.epsilon,
            "delta": state.privacy_loss.delta,
        }
    return LogEvent("round_finished", fields)


def _round_limit(model_request: ModelRequest, context: Context) -> int:
    return min(model_request.max_rounds or context.options.max_rounds, context.options.max_rounds)


def _name(state: ProcessState, key: str) -> str:
    return state.members[key].name
