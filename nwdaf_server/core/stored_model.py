"""Whether the stored state of an FL process still fits its settings, clients and files.

If it does not, training starts again, exactly as at a first start.
"""

from dataclasses import replace
from datetime import UTC, datetime

from nwdaf_server.core.events import Damaged, Effect, LogEvent, Started, Transition
from nwdaf_server.core.membership import Member, Members, active
from nwdaf_server.core.state import ProcessState, ScoredModel


def on_started(state: ProcessState, event: Started) -> Transition:
    if state.origin is None:
        # The process is new, or from release 0.1.0, which stored only the given model itself.
        changed = state.round == 0 and _digest(state.delivered) != _digest(event.given)
    else:
        changed = state.origin != event.origin
    state = replace(state, origin=event.origin, given=event.given)
    if not changed:
        return state, []
    # The clients are prepared again, since they may be offered other features now.
    members = {key: replace(member, subscription=None) for key, member in state.members.items()}
    return restart(replace(state, members=members), "the server's settings, code or data changed")


def on_damaged(state: ProcessState, event: Damaged) -> Transition:
    restarted, effects = restart(state, next(iter(event.files.values())))
    if state.delivered and state.delivered.file.name not in event.files:
        restarted = replace(restarted, delivered=state.delivered)
    return restarted, effects


def restart(state: ProcessState, reason: str) -> Transition:
    """Keep only what must never go back: the counters, and the privacy that was spent."""
    given = state.given
    fields = {"after_round": state.round, "reason": reason}
    effects: list[Effect] = [LogEvent("training_restarted", fields)] if state.model else []
    return ProcessState(
        round_ind=state.round_ind + 1 if state.members else state.round_ind,
        members={key: _without_history(member) for key, member in state.members.items()},
        model=given.file if given else None,
        privacy_loss=state.privacy_loss,
        scored=given,
        ending="max_rounds" if given else None,
        delivered=given,
        reported=state.reported,
        recent=state.recent,
        reports=state.reports,
        retrained_at=state.retrained_at,
        origin=state.origin,
        given=given,
    ), effects


def with_clients_noted(state: ProcessState) -> ProcessState:
    members = active(state.members)
    versions = {key: member.data_version for key, member in members.items()}
    return replace(state, data_versions=state.data_versions | versions, last_clients=tuple(members))


def changed_data(state: ProcessState, members: Members) -> str | None:
    """Why a training under way must restart. Clients may come, go, or lose their state."""
    for key, member in active(members).items():
        before, now = state.data_versions.get(key, ""), member.data_version
        if before != now and before.partition(".")[0] == now.partition(".")[0]:
            return f"the data or settings of {member.name} changed"
    return None


def other_data(state: ProcessState, members: Members) -> str | None:
    """Why a stored model was not trained on these clients' present data, or None."""
    if not state.data_versions:
        return None  # Release 0.1.0 stored none. The present ones are stored instead.
    for key, member in active(members).items():
        if key not in state.data_versions:
            return f"{member.name} had no part in the stored model"
        if state.data_versions[key] not in ("", member.data_version):
            return f"the data or settings of {member.name} changed"
    return None


def absent_clients(state: ProcessState, members: Members) -> int:
    """How many of the last round's clients do not take part now."""
    return len(set(state.last_clients) - active(members).keys())


def as_stored(reason: str, model: ScoredModel) -> str:
    if model.trained_at is None:
        return f"{reason}; this is a stored model"
    time = datetime.fromtimestamp(model.trained_at, UTC).isoformat()
    return f"{reason}; this is a stored model of {time}"


def _without_history(member: Member) -> Member:
    return replace(
        member,
        holds=None,
        last_counted=0,
        last_round=None,
        last_loss=None,
        last_seconds=None,
        kept_state=None,
    )


def _digest(model: ScoredModel | None) -> str | None:
    return model.file.blake3 if model else None
