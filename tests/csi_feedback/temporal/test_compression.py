from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from csi_feedback.geometry import Geometry
from csi_feedback.kpis import codebook_at, subband_sgcs
from csi_feedback.studies.training import first_model, train
from csi_feedback.temporal.codec import NetworkEnd, UeEnd, transmit_sequences
from csi_feedback.temporal.sequences import slot_by_slot
from csi_feedback.temporal.settings import TemporalData, TemporalSettings
from csi_feedback.temporal.tasks import TemporalTask
from csi_feedback.temporal.tracker import Tracker
from nwdaf_ml.data import DataRequest
from nwdaf_ml.errors import InputError

PANEL = Geometry(4, 2)


def tracker(geometry=PANEL, subbands=6, **keys):
    return Tracker(TemporalSettings(**{"payload_bits": 30} | keys), geometry, subbands)


@settings(max_examples=12)
@given(
    bits=st.integers(24, 320),
    panel=st.sampled_from([(8, 1), (4, 2), (5, 2), (8, 4), (32, 1)]),
    subbands=st.integers(4, 19),
    paths=st.sampled_from([None, 4]),
)
def test_every_report_has_the_payload_and_decodes_to_unit_vectors(bits, panel, subbands, paths):
    model = tracker(Geometry(*panel), subbands, payload_bits=bits, paths=paths, search=1)
    assert {sum(model.widths(slot)) for slot in range(200)} == {bits}
    shape = (1, 2, subbands, 2 * panel[0] * panel[1])
    ue, network = UeEnd(model, 1, layers=2), NetworkEnd(model, 1, layers=2)
    random = np.random.default_rng(bits)
    for _ in range(2):
        vectors = np.exp(7j * random.random(shape)).astype(np.complex64) / shape[-1] ** 0.5
        report = ue.report(vectors)
        ue.sent(report)
        assert report.shape == (1, 2 * bits) and set(report.flat) == {0, 1}
        np.testing.assert_allclose(np.linalg.norm(network.receive(report), axis=-1), 1, rtol=1e-4)


def test_another_copy_of_the_model_decodes_the_bits_alone(walking):
    sequences, reports = walking.arrays["sequences"][:8], []
    ue = UeEnd(tracker(), 8, layers=2)
    for slot in range(16):
        reports.append(ue.report(sequences[:, slot]))
        ue.sent(reports[-1])
    network = NetworkEnd(tracker(), 8, layers=2)
    decoded = np.stack([network.receive(report) for report in reports], 1)
    course = subband_sgcs(decoded, sequences).mean((0, 2, 3))
    assert course[-1] > course[0] + 0.15
    codebook = codebook_at(120, PANEL, slot_by_slot(walking.select(slice(8)), slice(8, 16)))
    assert course[8:].mean() > codebook.sgcs.mean()


def test_free_phases_and_the_port_order_change_nothing(walking):
    sequences, random = walking.arrays["sequences"][:16, :8, :1], np.random.default_rng(0)
    order = random.permutation(16)
    phases = np.exp(7j * random.random((*sequences.shape[:-1], 1))).astype(np.complex64)
    plain = transmit_sequences(tracker(), sequences)
    shuffled = (phases * sequences)[..., order.argsort()]
    other = transmit_sequences(tracker(Geometry(4, 2, tuple(order.tolist()))), shuffled)
    assert other.sgcs.mean() == pytest.approx(plain.sgcs.mean(), abs=0.015)


def test_a_lost_report_is_made_up_for_once_the_ue_knows_or_both_restart(walking):
    sequences, model = walking.arrays["sequences"][:16, :, :1], tracker()
    lost = np.zeros((16, 16), bool)
    lost[:, [1, 2, 5]] = True

    def at_the_end(*arguments, **keys):
        scores = transmit_sequences(model, sequences, *arguments, **keys)
        return scores.sgcs.reshape(16, 16)[:, 12:].mean()

    assert at_the_end(lost) > at_the_end() - 0.02
    assert at_the_end(lost, told=False) < at_the_end() - 0.05
    assert at_the_end(lost, told=False, restart=8) == at_the_end(restart=8)


def test_nothing_of_a_lost_report_reaches_the_network(walking):
    sequences, outputs = walking.arrays["sequences"][:2, :, :1], []
    first = UeEnd(tracker(), 2).report(sequences[:, 0])
    for bit in (0, 1):
        network = NetworkEnd(tracker(), 2)
        network.receive(first)
        outputs.append(network.receive(np.full_like(first, bit), lost=np.array([True, False])))
    np.testing.assert_array_equal(outputs[0][0], outputs[1][0])
    assert not np.allclose(outputs[0][1], outputs[1][1])


def test_training_fits_the_filter_to_faster_users(driving):
    task = TemporalTask(TemporalSettings(payload_bits=40, search=1, batch_size=16))
    training, test = driving.select(slice(64)), driving.select(slice(64, None))
    start = first_model(task, training, seed=1)
    before, after = (
        task.metrics(task.evaluate(model, test))["sgcs"]
        for model in (start, train(task, training, 15, 1, start))
    )
    assert after > before + 0.01


def test_data_of_another_shape_is_refused(walking):
    task = TemporalTask(TemporalSettings())
    with pytest.raises(InputError, match="the data has 6 subbands, but the model has 13"):
        task.evaluate(task.initial_model({}, seed=1), walking)


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def test_the_codebook_may_also_hold_a_longer_report(walking):
    still = walking.select(slice(8))
    still = replace(still, arrays={"sequences": still.arrays["sequences"][:, :1, :1].repeat(8, 1)})
    task = TemporalTask(TemporalSettings(payload_bits=30))
    baseline = task.baseline(task.initial_model(task.statistics(still), seed=1), still)
    # Users who stand still need one report for all eight slots.
    longest = codebook_at(8 * 30, PANEL, slot_by_slot(still))
    assert baseline.value == pytest.approx(longest.sgcs.mean(), abs=1e-4)


def test_the_sequences_of_a_file_are_reordered_for_the_model(walking, tmp_path):
    task = TemporalTask(TemporalSettings(payload_bits=30, slots=8, search=1))
    model, scores = task.initial_model(task.statistics(walking), seed=1), []
    for order in (np.arange(16), np.arange(16).reshape(2, 8).T.ravel()):
        np.save(tmp_path / "mine.npy", walking.arrays["sequences"][:, :8, 0][..., order])
        samples = task.load(
            TemporalData(file=tmp_path / "mine.npy"), DataRequest(1, "a", "monitor")
        )
        scores.append([task.evaluate(model, samples)["sgcs"], task.baseline(model, samples).value])
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
