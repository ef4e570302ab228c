"""Accuracy, precision, recall and F1."""

import math
from collections import Counter
from collections.abc import Mapping
from statistics import NormalDist, fmean
from typing import Any

from nwdaf_ml.errors import InputError
from nwdaf_ml.metrics.moments import flat

_KINDS = ("hits", "actual", "predicted")


def classification_sums(actual: Any, predicted: Any) -> dict[str, float]:
    """Sums for `classification_metrics`, from labels that are numbers or text."""
    actual, predicted = flat(actual).tolist(), flat(predicted).tolist()
    if len(actual) != len(predicted):
        raise InputError(f"{len(predicted)} predictions for {len(actual)} labels")
    sums: Counter[str] = Counter()
    for pair, count in Counter(zip(actual, predicted, strict=True)).items():
        truth, guess = map(_name, pair)
        sums[f"actual/{truth}"] += count
        sums[f"predicted/{guess}"] += count
        sums[f"hits/{truth}"] += count * (truth == guess)
    return {name: float(count) for name, count in sorted(sums.items())}


def classification_metrics(
    sums: Mapping[str, float], positive: str | int | None = None
) -> dict[str, float]:
    """Accuracy with its 95 % interval, and the other scores of the `positive` class.

    Without one they are macro averages over the classes that occur or are predicted.
    """
    parts = (name.partition("/") for name in sums)
    labels = sorted({label for kind, _, label in parts if kind in _KINDS})
    count = sum(sums.get(f"actual/{label}", 0) for label in labels)
    if count <= 0:
        raise InputError("there are no labels to score")
    accuracy = sum(sums.get(f"hits/{label}", 0) for label in labels) / count
    scored = labels if positive is None else [_name(positive)]
    classes = [[sums.get(f"{kind}/{label}", 0) for kind in _KINDS] for label in scored]
    low, high = _wilson_interval(accuracy, count)
    return {
        "accuracy": accuracy,
        "precision": fmean(hits / max(predicted, 1) for hits, _, predicted in classes),
        "recall": fmean(hits / max(actual, 1) for hits, actual, _ in classes),
        "f1": fmean(2 * hits / max(actual + predicted, 1) for hits, actual, predicted in classes),
        "accuracy_low": low,
        "accuracy_high": high,
    }


def _name(label: Any) -> str:
    """1, 1.0 and True are one class, as they are when compared."""
    return str(int(label) if not isinstance(label, str) and label % 1 == 0 else label)


def _wilson_interval(share: float, count: float) -> tuple[float, float]:
    z2_over_n = NormalDist().inv_cdf(0.975) ** 2 / count
    center = (share + z2_over_n / 2) / (1 + z2_over_n)
    margin = math.sqrt(max(z2_over_n * share * (1 - share), 0) + z2_over_n**2 / 4) / (1 + z2_over_n)
    return max(center - margin, 0.0), min(center + margin, 1.0)
