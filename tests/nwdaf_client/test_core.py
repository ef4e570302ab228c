"""The client's state machine under any order of events."""

from hypothesis import given
from hypothesis import strategies as st

from nwdaf_client.core import trainings as machine

LIMIT, SILENCE_S = 2, 100
key = st.sampled_from("abc")
request = st.integers(1, 3).flatmap(
    lambda number: st.builds(
        machine.Request,
        identity=st.just(number),
        wants_work=st.booleans(),
        number=st.just(number),
        is_ordered=st.booleans(),
        reports_in_response=st.booleans(),
        expires_at=st.none() | st.floats(1, 500),
    )
)
requested = st.builds(machine.Requested, key, request, st.booleans(), st.booleans())
event = st.one_of(
    requested,
    st.builds(machine.WorkEnded, key, st.booleans()),
    st.builds(machine.Unsubscribed, key),
    st.just("tick"),
)


@given(st.lists(st.tuples(event, st.sampled_from([0, 1, 60])), max_size=40))
def test_work_and_results_belong_to_the_stored_request_and_no_place_is_held_for_ever(events):
    state, now = machine.State(LIMIT, SILENCE_S), 0
    # What the code that performs the effects would hold, by key.
    stored, running, results, active_at = {}, {}, {}, {}
    for event, pause in events:
        now += pause
        if event == "tick":
            event = machine.Tick(now)
        if isinstance(event, machine.WorkEnded):
            if event.key not in running:
                continue
            identity, active_at[event.key] = running.pop(event.key), now
            if event.has_result:
                results[event.key] = identity
        before = state
        state, effects = machine.step(state, event, now)
        silent = {key for key in stored.keys() - running if now - active_at[key] >= SILENCE_S}
        for effect in effects:
            match effect:
                case machine.Refuse():
                    assert (state, effects) == (before, [effect])
                    if effect.cause == "OVERLOAD":
                        assert (len(stored), silent) == (LIMIT, set())
                case machine.Store():
                    stored[event.key], active_at[event.key] = event.request, now
                    if not effect.same_request:
                        results.pop(event.key, None)
                    assert event.key in results or not effect.resends_result
                case machine.StopWork():
                    del running[effect.key]
                case machine.StartWork():
                    assert effect.key not in results, "a repeated request is not trained twice"
                    running.setdefault(effect.key, event.request.identity)
                case machine.End():
                    if isinstance(event, machine.Requested):
                        assert effect.key in silent
                    elif isinstance(event, machine.Tick):
                        assert stored[effect.key].expires_at <= now
                    for held in (stored, running, results):
                        held.pop(effect.key, None)
        assert stored.keys() == state.trainings.keys()
        assert len(stored) <= LIMIT
        assert all(stored[key].identity == each for key, each in (running | results).items())
        assert all(stored[key].wants_work for key in running)
        if isinstance(event, machine.Tick):
            assert machine.next_tick_s(state, now, now) > 0
    for key in running:
        state, _ = machine.step(state, machine.WorkEnded(key, True), now)
    much_later = now + machine.ABANDONED_AFTER_S
    assert not machine.step(state, machine.Tick(0), much_later)[0].trainings


@given(requested)
def test_a_client_that_shuts_down_accepts_nothing(event):
    state, _ = machine.step(machine.State(LIMIT, SILENCE_S), machine.ShuttingDown(), 0)
    [refusal] = machine.step(state, event, 0)[1]
    assert refusal.cause == "NOT_AVAILABLE_FOR_FL_PROCESS_ANYMORE"
