import math
from itertools import combinations

import numpy as np
import pytest
import torch

from csi_feedback.data import generation
from csi_feedback.data.generation import Deployment, generate, generate_cached
from csi_feedback.geometry import Geometry
from csi_feedback.settings import CsiData, CsiSettings
from csi_feedback.task import CsiFeedbackTask
from nwdaf_ml.data import DataRequest
from tests.csi_feedback.training import noise, similarity

TASK = CsiFeedbackTask(CsiSettings())


@pytest.mark.parametrize("channel", ["UMa", "UMi", "InH"])
def test_the_fast_generator_equals_sionna_with_every_element(channel):
    from csi_feedback.data import sionna_channels as sionna

    deployment = Deployment(channel, Geometry(4, 2), indoor=0.4)
    with sionna.own_sionna_settings():
        array = sionna.panel(8, 4, "38.901")
        stock, fast = (
            sionna.subband_channels(*sionna.impulse_responses(model, deployment, 8, seed=3), 13)
            for model in (sionna.stock_channel(deployment, array), sionna.port_channel(deployment))
        )
    # Sionna counts elements by polarisation, column and row. Four in a column make a port.
    heights = array.ant_pos[:, 2].reshape(-1, 4).numpy() * sionna.CARRIER_HZ / 299_792_458
    heights = heights - heights.mean(1, keepdims=True)
    weights = np.exp(-2j * np.pi * heights * math.cos(deployment.tilt)) / 2
    ports = (stock.reshape(*stock.shape[:3], -1, 4) * weights).sum(-1)
    np.testing.assert_allclose(fast, ports, atol=1e-3 * np.abs(ports).max())


def test_no_drop_serves_two_splits_nfs_or_seeds():
    uses = [(1, "a", "train"), (1, "a", "validation"), (1, "b", "train"), (2, "a", "train")]
    uses += [(1, "consumer", "monitor"), (1, "consumer", "test")]
    data = CsiData(samples=128, validation_samples=128)
    sets = [TASK.load(data, DataRequest(*use)).arrays["eigenvectors"][:, 0] for use in uses]
    for first, second in combinations(sets, 2):
        overlaps = np.abs(first.swapaxes(0, 1).conj() @ second.transpose(1, 2, 0)) ** 2
        assert overlaps.mean(0).max() < 0.99


def test_a_user_of_a_file_stays_in_one_split(tmp_path):
    np.save(tmp_path / "tracks.npy", noise(30, 5, 13, 32))
    data = CsiData(file=tmp_path / "tracks.npy", layout="samples, slots, subbands, ports")
    task = CsiFeedbackTask(CsiSettings(array=(8, 2)))
    train, validation = (task.load(data, DataRequest(1, "a", s)) for s in ("train", "validation"))
    assert (len(train), len(validation)) == (135, 15)
    assert not set(train.users) & set(validation.users)


def test_a_seed_fixes_the_samples_and_leaves_other_streams_alone(four_layers):
    torch.manual_seed(5)
    state = torch.get_rng_state()
    again = generate(Deployment(rank=4), 130, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(again.arrays["eigenvectors"], four_layers.arrays["eigenvectors"][:130])


def test_layers_are_orthonormal_and_the_strongest_comes_first(four_layers):
    vectors, values = four_layers.arrays.values()
    for first, second in combinations(range(4), 2):
        assert similarity(vectors[:, first], vectors[:, second]).max() < 1e-3
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=-1), 1, atol=1e-5)
    assert (values[:, 1:] <= 1.001 * values[:, :-1]).all()


def test_the_cache_is_used_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("NWDAF_FL_CACHE_DIR", str(tmp_path))

    def load():
        steps = []
        samples = generate_cached(Deployment("UMi"), 4, 1, lambda *step: steps.append(step))
        return samples.arrays["eigenvectors"].tobytes(), steps

    vectors, steps = load()
    assert steps == [(0, 4), (4, 4)]
    assert load() == (vectors, [])
    (cached,) = generation.cache_folder().iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert load() == (vectors, steps)
