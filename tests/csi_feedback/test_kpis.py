import numpy as np
import pytest

from csi_feedback.evaluation import scheme_report
from csi_feedback.geometry import Geometry
from csi_feedback.kpis import Scores, mean_and_margin
from csi_feedback.samples import csi_samples, dominant_eigenvectors
from tests.csi_feedback.training import noise, similarity


def test_layers_are_reported_singly_averaged_and_weighted():
    scores = Scores(10, np.array([[[1, 0.64], [0.36, 0.16]], [[0.81, 0.81], [0.25, 0.25]]]))
    eigenvalues = np.array([[[3, 1], [1, 1]], [[400, 400], [100, 100]]])
    samples = csi_samples(noise(2, 2, 2, 16), eigenvalues)
    report = scheme_report("any", scores, samples, Geometry(4, 2))
    assert [layer["sgcs"] for layer in report["layers"]] == pytest.approx([0.815, 0.255])
    assert report["sgcs"] == pytest.approx(0.535)
    assert report["sgcs_weighted"] == pytest.approx(((0.84 + 0.4) / 2 + 0.698) / 2)
    # |a - b|^2 of unit vectors at their best phase is 2 - 2 |a^H b|.
    assert report["nmse_db"] == pytest.approx(10 * np.log10(0.6))


def test_the_interval_counts_a_user_once():
    values = np.random.default_rng(0).normal(size=100)
    _, margin = mean_and_margin(values)
    assert margin == pytest.approx(1.96 * values.std(ddof=1) / 10)
    assert mean_and_margin(values.repeat(5), np.arange(100).repeat(5))[1] == pytest.approx(margin)
    assert mean_and_margin(values[:1]) == (values[0], None)


@pytest.mark.parametrize("rows", [4, 48])
def test_eigenvectors_equal_those_of_a_singular_value_decomposition(rows):
    channels = noise(20, 3, rows, 16)
    vectors, values = dominant_eigenvectors(channels, 4)
    _, singular, right = np.linalg.svd(channels)
    assert similarity(vectors, right[:, :, :4].conj().swapaxes(1, 2)).min() > 0.999
    np.testing.assert_allclose(values, singular[..., :4].swapaxes(1, 2) ** 2, rtol=1e-3)
