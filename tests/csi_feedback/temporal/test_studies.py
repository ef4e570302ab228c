from itertools import combinations

import numpy as np
import pytest

from csi_feedback.geometry import Geometry
from csi_feedback.settings import CsiSettings
from csi_feedback.studies.common.workers import Workers
from csi_feedback.studies.temporal import prediction
from csi_feedback.studies.temporal import study as temporal
from csi_feedback.studies.throughput import study as throughput
from csi_feedback.task import CsiFeedbackTask
from csi_feedback.temporal.settings import TemporalSettings
from csi_feedback.temporal.tasks import TemporalTask
from nwdaf_ml.errors import InputError
from nwdaf_ml.model import encode_model
from tests.csi_feedback.studies.small import study

SMALL = ["--set", "ports=16", "--set", "subbands=4"]


@pytest.fixture
def recorded(walking, tmp_path):
    np.save(tmp_path / "mine.npy", walking.arrays["sequences"][:10, :, 0])
    return tmp_path / "mine.npy"


def test_temporal_compares_at_equal_bits_on_a_users_file(recorded, tmp_path):
    sizes = ["--slots", 4, "--steps", 1, "--per-slot-steps", 3, "--per-slot-search", 0]
    task = TemporalTask(TemporalSettings(payload_bits=24, width=24))
    model = task.initial_model({"shape/6-4-2-" + "-".join(map(str, range(16))): np.ones(1)}, 1)
    (tmp_path / "mine").write_bytes(encode_model(model))
    files = ["--data", recorded, "--model", tmp_path / "mine"]
    rows, said = study("temporal", tmp_path, *files, "--bits", 24, *sizes)
    found = {(r["scheme"], r["bits"], r["report_every"], r["lost"]): r for r in rows}
    ours, twice = found["temporal", 24, 1, 0], found["per slot", 48, 1, 0]
    rivals = [r for r in rows if "held" in r["scheme"] and (r["bits"], r["lost"]) == (24, 0)]
    assert {r["scheme"] for r in rivals} == {"per slot, held", "eType II, held"}
    held = max(r["sgcs"] for r in rivals)
    assert ours["over_twice_bits"] == pytest.approx(ours["sgcs"] - twice["sgcs"], abs=2e-4)
    assert ours["over_same_bits"] == pytest.approx(ours["sgcs"] - held, abs=2e-4)
    assert (ours["train_k"], ours["test_k"]) == (8 * 16 / 1000, 2 * 16 / 1000)
    assert (
        found["temporal, yours", 24, 1, 0]["sgcs"] == found["temporal, untrained", 24, 1, 0]["sgcs"]
    )
    assert ours["encoder_mflops"] > ours["decoder_mflops"] > 0
    assert found["temporal, UE not told", 24, 1, 0.1]["restart_every"] >= 2
    assert f"24 bits, temporal: {ours['sgcs']:.2f}"[:-1] in said
    assert (tmp_path / "temporal-lost-10.png").stat().st_size > 0


def test_a_report_is_held_until_the_next_one_arrives():
    sequences = np.eye(4, dtype=np.complex64)[[0, 1, 1, 2, 2]].reshape(1, 5, 1, 1, 4)
    arrived = np.array([[False, True, False, False, True]])
    assert temporal.held_sgcs(sequences, sequences, arrived).ravel().tolist() == [0, 1, 1, 0, 1]


def test_no_user_of_a_file_both_trains_and_tests(recorded):
    options = temporal.Options(data=recorded, slots=4, test_slots=8)
    train, test = options.sequences(TemporalTask(TemporalSettings(slots=4)), Workers())
    assert sorted({*train.users} ^ {*test.users}) == list(range(10))


def test_prediction_scores_each_slot_of_the_window(tmp_path):
    sizes = ["--users", 8, "--test-users", 6, "--steps", 2, "--observed", 3, "--predicted", 2]
    rows, _ = study("prediction", tmp_path, *sizes, *SMALL)
    found = {(row["scheme"], row["slots_ahead"]): row for row in rows}
    assert len(found) == 8 and found["hold", 1]["sgcs"] > found["hold", 2]["sgcs"]
    best = max(found[name, 2]["sgcs"] for name in ("linear", "adaptive"))
    ours = found["network", 2]
    assert ours["over_linear"] == pytest.approx(ours["sgcs"] - best, abs=2e-4)
    assert ours["predictor_mflops"] > found["linear", 2]["predictor_mflops"]

    mine = tmp_path / "models" / "network.safetensors"
    keys = {"users": 1, "test_users": 6, "steps": 1, "set": {"ports": 16, "subbands": 4}}
    again = prediction.run(prediction.Options(model=mine, **keys), Workers()).rows[-1]
    assert (again["scheme"], again["sgcs"]) == ("your model", ours["sgcs"])
    with pytest.raises(InputError, match="not of 'csi-temporal'"):
        TemporalTask.open(mine)


def test_throughput_compares_with_the_codebook_at_the_same_bits(tmp_path):
    network = ["--rings", 0, "--users-per-cell", 4, "--drops", 1, "--decisions", 4, "--rank", 1]
    sizes = ["--load", 30, "--ftp-seconds", 0.1, "--samples", 128, "--steps", 3, "--bits", 48]
    rows, _ = study("throughput", tmp_path, *network, *sizes, *SMALL)
    assert {row["traffic"] for row in rows} == {"full buffer", "FTP, 30 files/s"}
    *codebooks, model, ideal = (row for row in rows if row["traffic"] == "full buffer")
    assert codebooks[0]["bits"] < model["bits"] == model["etype2_bits"] < codebooks[-1]["bits"]
    level = max(
        np.interp(48, [low["bits"], high["bits"]], [low["mean_mbps"], high["mean_mbps"]])
        for low, high in combinations(codebooks, 2)
        if low["bits"] < 48 < high["bits"]
    )
    assert model["mean_gain_percent"] == pytest.approx(
        100 * model["mean_mbps"] / level - 100, abs=0.2
    )
    assert ideal["mean_mbps"] > max(row["mean_mbps"] for row in (*codebooks, model))


def test_throughput_feeds_a_model_the_port_order_that_it_learned(tmp_path):
    task, order = CsiFeedbackTask(CsiSettings(width=8)), np.random.default_rng(0).permutation(16)
    scores = []
    for ports in (Geometry(4, 2).port_order, order.tolist()):
        votes = {"shape/4-4-2-" + "-".join(map(str, ports)): np.array([1])}
        (tmp_path / "mine").write_bytes(encode_model(task.initial_model(votes, seed=1)))
        sizes = {"rings": 0, "users_per_cell": 2, "drops": 1, "decisions": 1, "ftp_seconds": 0}
        options = throughput.Options(model=[tmp_path / "mine"], rank=[1], **sizes)
        scores.append([row["sgcs"] for row in throughput.run(options, Workers()).rows])
    assert scores[0] == scores[1]


def test_flags_that_contradict_each_other_are_refused(recorded):
    with pytest.raises(ValueError, match="--speed-kmh applies to generated data"):
        prediction.Options(data=recorded, speed_kmh=10)
    with pytest.raises(InputError, match="--set payload_bits"):
        temporal.run(temporal.Options(set={"payload_bits": 50}), Workers())
    with pytest.raises(InputError, match="exceed 2,000,000 slots"):
        prediction.run(prediction.Options(users=100_000, slots=400), Workers())
    with pytest.raises(InputError, match="--bits is for a new model"):
        throughput.run(throughput.Options(model=[recorded], bits=[60]), Workers())
