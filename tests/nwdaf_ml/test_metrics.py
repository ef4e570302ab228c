import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as reference

from nwdaf_ml import metrics
from nwdaf_ml.errors import InputError
from nwdaf_ml.task import add_by_name

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def federated(to_sums, actual, predicted, cuts):
    """Add the sums of uneven clients, each of which crosses the wire as JSON."""
    clients = zip(np.split(actual, sorted(cuts)), np.split(predicted, sorted(cuts)), strict=True)
    return add_by_name(json.loads(json.dumps(to_sums(*client))) for client in clients)


cuts = st.lists(st.integers(0, 200), max_size=8)


@settings(max_examples=40)
@given(
    cuts=cuts,
    offset=st.sampled_from([0, -5e3, 1e9, -1e12]),
    scale=st.sampled_from([1e-3, 1, 1e6]),
)
def test_regression_equals_scikit_learn_on_the_pooled_data(cuts, offset, scale):
    random = np.random.default_rng(len(cuts))
    actual = offset + max(scale, abs(offset) * 1e-11) * np.sort(random.normal(size=200))
    predicted = actual + actual.std() * random.normal(0.1, 0.5, 200)
    found = metrics.regression_metrics(
        federated(metrics.regression_sums, actual, predicted, cuts), regressors=7
    )
    r2 = reference.r2_score(actual, predicted)
    expected = {
        "mae": reference.mean_absolute_error(actual, predicted),
        "mse": reference.mean_squared_error(actual, predicted),
        "rmse": reference.root_mean_squared_error(actual, predicted),
        "r2": r2,
        "adjusted_r2": 1 - (1 - r2) * 199 / 192,
    }
    expected["mae_low"], expected["mae_high"] = stats.ttest_1samp(
        abs(predicted - actual), 0
    ).confidence_interval()
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e9 + 0.7])
def test_a_constant_target_has_a_finite_r2(value):
    actual = np.full(30, value)
    for error, r2 in ((0, 1), (1, 0)):
        sums = federated(metrics.regression_sums, actual, actual + error, [7, 20])
        assert metrics.regression_metrics(sums)["r2"] == r2


@settings(max_examples=25)
@given(cuts=cuts, classes=st.integers(2, 60), positive=st.sampled_from([None, 1]))
def test_classification_equals_scikit_learn_on_the_pooled_data(cuts, classes, positive):
    random = np.random.default_rng(classes)
    actual = np.sort(random.integers(classes, size=200))
    predicted = np.where(random.random(200) < 0.6, actual, random.integers(classes + 3, size=200))
    found = metrics.classification_metrics(
        federated(metrics.classification_sums, actual, predicted.astype(float), cuts), positive
    )
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        actual, predicted, labels=positive and [positive], average="macro", zero_division=0
    )
    interval = stats.binomtest(int((actual == predicted).sum()), 200).proportion_ci(method="wilson")
    assert found == pytest.approx(
        {
            "accuracy": reference.accuracy_score(actual, predicted),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "accuracy_low": interval.low,
            "accuracy_high": interval.high,
        },
        abs=1e-9,
    )


@pytest.mark.parametrize(
    "noise", [stats.norm(3), stats.t(2), stats.expon(), stats.uniform(-1, 2.2), stats.lognorm(2)]
)
def test_the_prediction_interval_covers_95_percent(noise):
    errors = noise.rvs(24_000, random_state=1)
    sums = federated(metrics.regression_sums, errors[:4000], np.zeros(4000), [100, 1500])
    width = metrics.regression_metrics(sums)["interval_95"]
    assert 0.93 <= np.mean(abs(errors[4000:]) <= width) <= 0.97


def test_what_cannot_be_scored_says_why():
    with pytest.raises(InputError, match="not finite"):
        metrics.regression_sums([1, 2], [1, np.nan])
    with pytest.raises(InputError, match="4 predictions for 2 labels"):
        metrics.classification_sums([0, 1], np.eye(2))
    with pytest.raises(InputError, match="no values"):
        metrics.regression_metrics({})


def test_spread_looks_at_the_worse_tail():
    scores = list(range(1, 26))
    found = metrics.spread(scores, higher_is_better=True)
    assert (found["iqr"], found["median"], found["worst"]) == (stats.iqr(scores), 13, 1)
    assert found["cvar"] == pytest.approx((1 + 2 + 3 / 2) / 2.5)
    assert metrics.spread(scores, False)["cvar"] == pytest.approx((25 + 24 + 23 / 2) / 2.5)
    assert metrics.spread([4], True) == {"mean": 4, "median": 4, "iqr": 0, "worst": 4, "cvar": 4}
    assert metrics.spread([], True) == {}
