"""Errors, R² and prediction intervals."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nwdaf_ml.errors import InputError
from nwdaf_ml.metrics.moments import Moments, flat, moment_sums

_BINS_PER_OCTAVE = 4
_SMALLEST_BIN, _LARGEST_BIN = -400, 400


def regression_sums(actual: Any, predicted: Any) -> dict[str, float]:
    """Sums for `regression_metrics`. Several outputs a sample count as one pool of values."""
    actual, predicted = flat(actual).astype(np.float64), flat(predicted).astype(np.float64)
    if actual.shape != predicted.shape:
        raise InputError(f"{len(predicted)} predictions for {len(actual)} values")
    errors = np.abs(predicted - actual)
    return (
        moment_sums("target", actual)
        | moment_sums("absolute_error", errors)
        | moment_sums("squared_error", np.square(errors))
        | error_histogram("errors", errors)
    )


def regression_metrics(
    sums: Mapping[str, float], regressors: int | None = None
) -> dict[str, float]:
    """MAE, MSE, RMSE and R², with 95 % intervals. Adjusted R² needs more values than regressors."""
    actual = Moments.of("target", sums)
    absolute, squared = Moments.of("absolute_error", sums), Moments.of("squared_error", sums)
    # As in scikit-learn, a constant target scores 1 if it is hit and 0 if not.
    r2 = 1 - squared.mean / actual.variance if actual.variance else float(squared.mean == 0)
    metrics = {"mae": absolute.mean, "mse": squared.mean, "rmse": math.sqrt(squared.mean), "r2": r2}
    if regressors is not None and actual.count > regressors + 1:
        metrics["adjusted_r2"] = 1 - (1 - r2) * (actual.count - 1) / (actual.count - regressors - 1)
    for end, mae, mse in zip(
        ("low", "high"), absolute.confidence_interval(), squared.confidence_interval(), strict=True
    ):
        metrics |= {f"mae_{end}": max(mae, 0.0), f"rmse_{end}": math.sqrt(max(mse, 0.0))}
    return metrics | {"interval_95": prediction_interval("errors", sums, 0.95)}


def error_histogram(name: str, errors: Any) -> dict[str, float]:
    """Count errors by their size, in bins that grow by 19 % and are the same everywhere."""
    with np.errstate(divide="ignore"):
        bins = np.floor(_BINS_PER_OCTAVE * np.log2(np.abs(flat(errors))))
    found, counts = np.unique(np.clip(bins, _SMALLEST_BIN, _LARGEST_BIN), return_counts=True)
    return {f"{name}/{at:.0f}": float(count) for at, count in zip(found + 0, counts, strict=True)}


def prediction_interval(name: str, sums: Mapping[str, float], level: float) -> float:
    """The half-width around a prediction that holds a new value with probability `level`.

    It is the split-conformal quantile of the counted errors, so it assumes no distribution.
    """
    counts = {
        at: count
        for at in range(_SMALLEST_BIN, _LARGEST_BIN + 1)
        if (count := sums.get(f"{name}/{at}", 0)) > 0
    }
    rank = level * (sum(counts.values()) + 1)
    edge = float(_SMALLEST_BIN)
    for at, count in counts.items():
        # Of n values spread over a bin, the k-th lies k / (n + 1) of the way through it.
        edge = at + min(rank / (count + 1), 1)
        if rank <= count:
            break
        rank -= count
    return 0.0 if edge <= _SMALLEST_BIN + 1 else float(2 ** (edge / _BINS_PER_OCTAVE))
