"""Scores from sums that add up across clients, so that they equal those of the pooled data."""

from nwdaf_ml.metrics.classification import classification_metrics, classification_sums
from nwdaf_ml.metrics.dispersion import spread
from nwdaf_ml.metrics.moments import Moments, moment_sums
from nwdaf_ml.metrics.regression import (
    error_histogram,
    prediction_interval,
    regression_metrics,
    regression_sums,
)

__all__ = [
    "Moments",
    "classification_metrics",
    "classification_sums",
    "error_histogram",
    "moment_sums",
    "prediction_interval",
    "regression_metrics",
    "regression_sums",
    "spread",
]
