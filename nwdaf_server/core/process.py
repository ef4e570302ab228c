"""An FL process as a state machine without I/O: state and event in, state and effects out.

    idle -> [verify] -> select -> [initialise | prune] -> train -> evaluate -> select ... -> idle

The state is stored after every event, and each phase's work is safe to repeat.
"""

from dataclasses import replace

from nwdaf_server.core import stored_model
from nwdaf_server.core.delivery import (
    fail,
    finish,
    on_subscribers_changed,
    on_verified,
    open_model_requests,
    with_delivery,
)
from nwdaf_server.core.events import (
    Aggregated,
    Context,
    Damaged,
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
    Verified,
)
from nwdaf_server.core.fine_tuning import is_time_to_prune
from nwdaf_server.core.membership import active
from nwdaf_server.core.quorum import accepted_score
from nwdaf_server.core.round import RoundStats, Score
from nwdaf_server.core.round_log import misses_by_name, round_finished
from nwdaf_server.core.state import Delivery, ProcessState, ScoredModel
from nwdaf_server.core.stopping import ending_for, round_limit_for, track_gain


def advance(state: ProcessState, event: Event, context: Context) -> Transition:
    """Apply one event. The caller stores the new state and performs the effects."""
    if isinstance(event, Started):
        state, effects = stored_model.on_started(state, event)
        if state.phase == "idle" and state.depends_on_clients and context.model_requests:
            # The clients may have been restarted with other data at the same time.
            state = replace(state, phase="verify")
        elif state.phase not in ("idle", "verify"):
            state = replace(state, resumed_after=state.round)
    elif isinstance(event, Damaged):
        state, effects = stored_model.on_damaged(state, event)
    elif isinstance(event, SubscribersChanged):
        state, effects = on_subscribers_changed(state, event, context)
    else:
        state, effects = _on_result(replace(state, members=event.members), event, context)
    effects = [
        each for each in effects if not isinstance(each, NotifyConsumer) or context.is_due(each)
    ]
    if notifications := [each for each in effects if isinstance(each, NotifyConsumer)]:
        # The files that were announced stay downloadable for a while.
        announced = [each.model.file for each in notifications if each.model]
        files = tuple(dict.fromkeys([*state.reported, *announced]))
        reported = files[-context.options.keep_models :]
        state = replace(state, reports=state.reports + 1, reported=reported)
    return state, effects


def _on_result(state: ProcessState, event: PhaseResult, context: Context) -> Transition:
    if isinstance(event, Verified):
        return on_verified(state, event, context)
    if isinstance(event, Selected):
        return _on_selected(state, event, context)
    if isinstance(event, Failed):
        return fail(state, context, event.reason, event.outcome)
    state = replace(state, round_ind=state.round_ind + 1)
    if isinstance(event, Evaluated):
        return _on_evaluated(state, event, context)
    state = replace(state, stats=state.stats + event.stats)
    match event:
        case Initialised():
            state = replace(state, model=event.model, delta_history=event.delta_history)
            return replace(state, phase="train"), []
        case Pruned():
            state = replace(
                state,
                model=event.model,
                delta_history=event.delta_history,
                pruned_after=state.round,
            )
            fields = {"after_round": state.round, "reason": event.reason}
            return replace(state, phase="train"), [LogEvent("model_pruned", fields)]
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


def _on_selected(state: ProcessState, event: Selected, context: Context) -> Transition:
    if reason := stored_model.other_training(state, state.members):
        return stored_model.restart(state, reason)
    state = stored_model.with_clients_noted(state)
    if state.awaits_score:
        if not state.failed_attempts:
            state = replace(state, stats=replace(state.stats, started=event.started))
        return replace(state, phase="evaluate", chosen=tuple(active(state.members))), []
    limits = [
        round_limit_for(model_request, context)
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
    names = sorted(state.members[key].name for key in event.chosen)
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


def _try_again(state: ProcessState, context: Context) -> Transition:
    misses = [f"{name}: {why}" for name, why in misses_by_name(state.stats).items()]
    missed = ", ".join(misses[:5])
    # Clients are dropped after `max_misses` attempts. One further attempt can use other clients.
    if state.failed_attempts >= context.options.max_misses:
        return fail(state, context, f"too few clients answered ({missed})")
    state = replace(state, failed_attempts=state.failed_attempts + 1)
    everyone = tuple(active(state.members))
    if state.phase == "evaluate" and len(everyone) >= context.min_clients:
        return replace(state, chosen=everyone), []
    return replace(state, phase="select"), []


def _on_scored(state: ProcessState, score: Score, context: Context) -> Transition:
    assert state.model
    model = ScoredModel(state.model, state.round, score, int(context.now))
    previous = state.scored
    scored = track_gain(replace(state, scored=model, failed_attempts=0), context)
    model_requests = open_model_requests(state, context.model_requests)
    endings = {
        key: ending_for(scored, model, model_request, context)
        for key, model_request in model_requests.items()
    }
    unasked = [
        key
        for key, member in active(state.members).items()
        if key not in state.chosen and member.name not in state.stats.missed
    ]
    if context.metric and unasked and any(endings.values()):
        # Before training ends, all clients score the model: the sampled ones may be the easy ones.
        return replace(state, chosen=(*state.chosen, *unasked)), []

    recent = (*state.recent, model.file)[-context.options.keep_models :]
    state = replace(scored, phase="select", awaits_score=False, recent=recent)
    effects = [round_finished(state, score, context)]
    for key, ending in endings.items():
        outcome, reason = ending or (None, None)
        effects.append(NotifyConsumer(key, model, previous, outcome, reason))
        if ending:
            state = with_delivery(state, key, Delivery(model_requests[key], *ending, model))
            state = replace(state, delivered=model, superseded=None)
    final = [ending for ending in endings.values() if ending]
    if final and len(final) == len(endings):
        state, closing = finish(state, *final[-1])
        effects += closing
    return state, effects
