"""How a score varies across clients, or across runs."""

from collections.abc import Iterable

import numpy as np

from nwdaf_ml.metrics.moments import Moments, moment_sums


def spread(values: Iterable[float], higher_is_better: bool, tail: float = 0.1) -> dict[str, float]:
    """Return `mean`, `median`, `iqr`, `worst` and `cvar`, the mean of the worst `tail` share.

    Two or more values add `mean_low` and `mean_high`, the mean's 95 % confidence interval.
    """
    scores = np.sort(np.fromiter(values, np.float64))
    if not len(scores):
        return {}
    worst_first = scores if higher_is_better else scores[::-1]
    # The value on the tail's boundary counts in part.
    weights = np.clip(tail * len(scores) - np.arange(len(scores)), 0, 1)
    first, median, third = np.quantile(scores, [0.25, 0.5, 0.75])
    moments = Moments.of("score", moment_sums("score", scores))
    result = {
        "mean": moments.mean,
        "median": float(median),
        "iqr": float(third - first),
        "worst": float(worst_first[0]),
        "cvar": float(np.average(worst_first, weights=weights)),
    }
    if len(scores) > 1:
        result["mean_low"], result["mean_high"] = moments.confidence_interval()
    return result
