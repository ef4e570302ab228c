"""When the process prunes and ends, and what a torch task makes of a pruned model."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness.runs import ROOT
from nwdaf_ml.compression import KEEP_ZEROS, pruned
from nwdaf_ml.data import DataRequest
from nwdaf_ml.registry import TaskSpec
from nwdaf_ml.task import Metric, TrainingJob
from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_server.core import events, process
from nwdaf_server.core.delta_history import DeltaHistory, ModelDelta
from nwdaf_server.core.fine_tuning import scheduled_round
from nwdaf_server.core.membership.members import ClientProfile, CountedUpdate, Member, Members
from nwdaf_server.core.round import RoundStats, Score
from nwdaf_server.core.state import Aggregation, ModelRequest, ProcessState
from nwdaf_server.settings import MtlfOptions
from nwdaf_server.training.store import StoredState

MEMBERS = {"a": Member(ClientProfile("a", "a", "http://x", ""), "url")}


@given(st.integers(2, 14), st.integers(1, 5), st.data())
def test_a_process_prunes_once_and_fine_tunes_to_the_end_of_the_schedule(limit, tuning, data):
    options = MtlfOptions(
        compression={"ratio": 13, "prune": 0.5, "fine_tune_rounds": tuning},
        saturation={"rounds": 2},
        max_misses=100,
    )
    model_requests = {"consumer": ModelRequest(limit)}
    context = events.Context(options, Metric("m"), False, model_requests, 0, lambda _: True)
    state, _ = process.advance(
        ProcessState(members=Members(MEMBERS)), events.SubscribersChanged(), context
    )
    schedule, prunings = {}, []
    while state.phase != "idle":
        file = StoredFile(name=f"p/{state.sequence}", size=1, blake3=f"{state.sequence:013x}")
        delta_history = DeltaHistory((ModelDelta(file=file, seed=1),))
        score = Score({"m": data.draw(st.floats(0, 1))}, clients=("a",))
        if state.phase == "select":
            event = events.Selected(("a",), 0)
        elif state.phase == "initialise":
            event = events.Initialised(file, RoundStats(), delta_history)
        elif state.phase == "prune":
            prunings.append(state.round)
            event = events.Pruned(file, RoundStats(), delta_history, "")
        elif state.phase == "train" and data.draw(st.integers(0, 7)) == 7:
            event = events.TooFewResults(RoundStats())
        elif state.phase == "train":
            schedule[state.round + 1] = scheduled_round(state, options)
            updates = {"a": CountedUpdate(state.sequence, state.round + 1)}
            aggregation = Aggregation(file, updates, None, delta_history)
            event = events.Aggregated(aggregation, RoundStats(clients=("a",)), (score,))
        else:
            event = events.Evaluated((score,), ("a",), RoundStats())
            if data.draw(st.integers(0, 7)) == 7:
                event = events.Evaluated((), (), RoundStats(missed={"a": "deadline"}))
        state, _ = process.advance(state, event, context)
        stored = StoredState(state=state).model_dump_json(exclude_none=True)
        assert StoredState.model_validate_json(stored).state == state
    (trained,), tuning = prunings, min(tuning, limit // 2)
    assert list(schedule.values()) == [
        *range(1, trained + 1),
        *range(limit - tuning + 1, limit + 1),
    ]
    assert state.ending == ("max_rounds" if len(schedule) == limit else "saturated")


def test_a_torch_task_is_rebuilt_from_its_seed_and_trains_around_its_zeros():
    task = TaskSpec(file=ROOT / "examples" / "my_task.py").build()
    model = task.initial_model({}, 5)
    again = task.initial_weights(model.fixed, model.info, 5)
    assert all(np.array_equal(again[name], tensor) for name, tensor in model.weights.items())
    sparse = task.new_model(pruned(model.weights, 0.5), model.fixed, model.info)
    samples = task.load(task.data_type(), DataRequest(1, "a", "train"))
    for keep in (False, True):
        trained = task.train(sparse, samples, TrainingJob(1, 1, 1, {KEEP_ZEROS: keep})).weights
        matrices = [name for name, tensor in trained.items() if tensor.ndim == 2]
        shares = [np.mean(trained[name] == 0) for name in matrices]
        assert (min(shares) > 0.49) == keep
