import numpy as np
import pytest
import torch

from csi_feedback.geometry import Geometry
from csi_feedback.studies.training import train
from csi_feedback.temporal.predictors import Autoregression, Predictor
from csi_feedback.temporal.settings import PredictionSettings
from csi_feedback.temporal.tasks import PredictionTask


def test_the_predictors_rank_as_expected_on_unseen_users(driving):
    training, test = driving.select(slice(96)), driving.select(slice(96, None))
    scores = {}
    for name in ("linear", "network"):
        task = PredictionTask(PredictionSettings(predictor=name, width=16))
        model = train(task, training, steps=80, seed=1)
        scores[name] = task.metrics(task.evaluate(model, test))["sgcs"]
    vectors = test.arrays["sequences"]
    held = np.mean(np.abs((vectors[:, 3:-1].conj() * vectors[:, 4:]).sum(-1)) ** 2)
    assert task.baseline(model, test).value == pytest.approx(held, abs=1e-5)
    assert scores["network"] > max(held, scores["linear"]) + 0.02


@torch.no_grad()
def test_the_adaptive_taps_solve_the_yule_walker_equations():
    signal = np.convolve(np.exp(2j * np.arange(40) ** 1.5), [1, 0.8j, -0.5])
    lags = np.array([np.vdot(signal[: len(signal) - k], signal[k:]) for k in range(4)])
    module = Autoregression(PredictionSettings(predicted=2))
    module.log_loading.fill_(-30)
    taps = module(torch.tensor(lags, dtype=torch.complex64).view(1, 4, 1, 1)).view(2, 4).numpy()
    apart = np.subtract.outer(np.arange(3), np.arange(3))
    matrix = np.where(apart >= 0, lags[abs(apart)], lags[abs(apart)].conj())
    solution, past = np.linalg.solve(matrix, lags[1:]), list(signal[:4])
    for ahead in taps:
        past.append(solution @ past[:-4:-1])
        assert ahead @ signal[:4] == pytest.approx(past[-1], abs=1e-4)


@torch.no_grad()
@pytest.mark.parametrize(("observed", "predicted"), [(1, 1), (6, 3)])
def test_a_prediction_ignores_the_free_phases(driving, observed, predicted):
    settings = PredictionSettings(observed=observed, predicted=predicted)
    model = Predictor(settings, Geometry(4, 2), 6)
    window = torch.tensor(driving.arrays["sequences"][:8, :observed, 0])
    phases = torch.exp(1j * torch.arange(window[..., 0].numel()) ** 2).view(8, observed, 6, 1)
    plain, turned = model(window), model(phases * window)
    assert plain.shape == (8, predicted, 6, 16)
    np.testing.assert_allclose((plain.conj() * turned).sum(-1).abs(), 1, atol=1e-3)


def test_each_layer_and_each_predicted_slot_is_scored_against_its_own_target(walking):
    task = PredictionTask(PredictionSettings(predictor="linear", predicted=3, rank=2))
    model = task.initial_model(task.statistics(walking), seed=1)
    sequences = walking.arrays["sequences"][:4]
    # Untrained, the linear predictor holds the last slot.
    ours, held = (task.scores(each, sequences) for each in (task.predictor(model), None))
    for one, other in zip(ours, held, strict=True):
        np.testing.assert_allclose(one.subband_sgcs, other.subband_sgcs, atol=1e-4)
    assert held[0].sgcs.mean() > held[1].sgcs.mean() > held[2].sgcs.mean()
