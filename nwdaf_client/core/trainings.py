"""A client's training subscriptions as a state machine: state and event in, state and effects out.

TS 29.520 clause 4.6.2 gives the causes of the refusals.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Literal

# Ending a subscription loses its optimizer state, so a server gets ample time to come back.
ABANDONED_AFTER_S = 7 * 24 * 3600


@dataclass(frozen=True)
class Request:
    """What the rules need to know of a subscription's current body."""

    identity: object
    """Equal for a request that is repeated."""
    wants_work: bool
    number: int = 0
    is_ordered: bool = False
    """Whether its server numbers its requests, so that a later one replaces a running one."""
    reports_in_response: bool = False
    expires_at: float | None = None
    """In seconds since 1970."""


@dataclass(frozen=True)
class Training:
    request: Request
    active_at: float
    """The monotonic time at which its server last called, or its work last ended."""
    work: Literal["none", "running", "done"] = "none"


@dataclass(frozen=True)
class State:
    max_trainings: int
    max_silence_s: float
    trainings: Mapping[str, Training] = field(default_factory=dict)
    leaving: bool = False


@dataclass(frozen=True)
class Requested:
    """A server creates, replaces or modifies a subscription."""

    key: str
    request: Request
    same_task: bool = True
    asks_for_result: bool = True


@dataclass(frozen=True)
class WorkEnded:
    key: str
    has_result: bool


@dataclass(frozen=True)
class Unsubscribed:
    key: str


@dataclass(frozen=True)
class Tick:
    wall_time: float


@dataclass(frozen=True)
class ShuttingDown:
    pass


@dataclass(frozen=True)
class Refuse:
    cause: str
    detail: str


@dataclass(frozen=True)
class Store:
    """Store the new body. Notifications that wait belong to the old request, unless it is kept."""

    same_request: bool
    keeps_states: bool
    resends_result: bool


@dataclass(frozen=True)
class StartWork:
    """Start on the request unless that is under way, and count its deadline from now."""

    key: str


@dataclass(frozen=True)
class StopWork:
    key: str


@dataclass(frozen=True)
class End:
    """Delete a subscription and all that it holds. Without a `reason`, that was asked for."""

    key: str
    reason: str | None = None


Event = Requested | WorkEnded | Unsubscribed | Tick | ShuttingDown
Effect = Refuse | Store | StartWork | StopWork | End
Transition = tuple[State, list[Effect]]


def step(state: State, event: Event, now: float) -> Transition:
    """`now` is a monotonic time."""
    match event:
        case Requested():
            refusal = refusal_of_key(state, event.key, now) or _refusal_of_request(state, event)
            return (state, [refusal]) if refusal else _accept(state, event, now)
        case WorkEnded():
            training = state.trainings[event.key]
            training = replace(training, active_at=now, work="done" if event.has_result else "none")
            return replace(state, trainings={**state.trainings, event.key: training}), []
        case Unsubscribed():
            return _end(state, [End(event.key)])
        case Tick():
            due = [key for key in state.trainings if _life_left_s(state, key, now, event) <= 0]
            return _end(state, [End(key, "it has expired") for key in due])
        case ShuttingDown():
            return replace(state, leaving=True), []


def refusal_of_key(state: State, key: str, now: float) -> Refuse | None:
    """Why no request for this subscription can be accepted now, whatever it asks."""
    if state.leaving:
        return Refuse("NOT_AVAILABLE_FOR_FL_PROCESS_ANYMORE", "it is shutting down")
    if _is_full_without(state, key) and _longest_silent(state, now) is None:
        return Refuse("OVERLOAD", "it takes part in too many trainings already")
    return None


def next_tick_s(state: State, now: float, wall_time: float) -> float:
    lives = (_life_left_s(state, key, now, Tick(wall_time)) for key in state.trainings)
    return min(lives, default=inf)


def _refusal_of_request(state: State, event: Requested) -> Refuse | None:
    old, new = state.trainings.get(event.key), event.request
    if old is None:
        return None
    if new.is_ordered:
        if new.number < old.request.number:
            return Refuse("MODIFICATION_NOT_ALLOWED", "that round is over")
    elif old.work == "running" and new.wants_work and not _repeats(old, event):
        return Refuse("ML_TRAINING_NOT_COMPLETE", "the last request is still being trained")
    return None


def _accept(state: State, event: Requested, now: float) -> Transition:
    key, request = event.key, event.request
    effects: list[Effect] = []
    if _is_full_without(state, key) and (silent := _longest_silent(state, now)):
        state, effects = _end(state, [End(silent, "its server is silent, and its place is needed")])
    old = state.trainings.get(key)
    same_request = old is not None and _repeats(old, event)
    has_result = same_request and old is not None and old.work == "done"
    if old and old.work == "running" and not (same_request and request.wants_work):
        effects.append(StopWork(key))
    wants_notification = request.wants_work and not request.reports_in_response
    resends_result = has_result and wants_notification and event.asks_for_result
    effects.append(Store(same_request, old is not None and event.same_task, resends_result))
    training = Training(request, now, "done" if has_result else "none")
    if request.wants_work and not has_result:
        training = replace(training, work="running")
        effects.append(StartWork(key))
    return replace(state, trainings={**state.trainings, key: training}), effects


def _repeats(old: Training, event: Requested) -> bool:
    return event.same_task and old.request.identity == event.request.identity


def _end(state: State, endings: list[End]) -> Transition:
    ended = {ending.key for ending in endings}
    trainings = {key: each for key, each in state.trainings.items() if key not in ended}
    return replace(state, trainings=trainings), list(endings)


def _is_full_without(state: State, key: str) -> bool:
    return key not in state.trainings and len(state.trainings) >= state.max_trainings


def _longest_silent(state: State, now: float) -> str | None:
    silences = {key: _silence_s(training, now) for key, training in state.trainings.items()}
    longest = max(silences, key=silences.__getitem__)
    return longest if silences[longest] >= state.max_silence_s else None


def _silence_s(training: Training, now: float) -> float:
    return 0 if training.work == "running" else now - training.active_at


def _life_left_s(state: State, key: str, now: float, tick: Tick) -> float:
    training = state.trainings[key]
    left_s = max(ABANDONED_AFTER_S, state.max_silence_s) - _silence_s(training, now)
    return min(left_s, (training.request.expires_at or inf) - tick.wall_time)
