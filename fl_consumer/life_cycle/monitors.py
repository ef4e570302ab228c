"""The monitors that need no ground truth: drift, and a proxy for the score."""

from collections import deque
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from nwdaf_ml.two_sided import Reports, TwoSided, Values

_PROXY_BATCHES = 8
# Enough to tame features that nearly repeat each other, and little enough to extrapolate.
_RIDGE = 0.01


class Moments(BaseModel):
    """The mean and the variance of each feature over a batch."""

    count: int
    means: list[float]
    variances: list[float]

    @classmethod
    def of(cls, columns: NDArray[Any]) -> Self:
        means, variances = columns.mean(0).tolist(), columns.var(0).tolist()
        return cls(count=len(columns), means=means, variances=variances)

    def drift(self, columns: NDArray[Any]) -> float:
        """The largest shift of a column's mean, in standard errors of the two batches pooled."""
        total = self.count + len(columns)
        old, new = self.count / total, len(columns) / total
        shift = columns.mean(0) - self.means
        variance = old * np.array(self.variances) + new * columns.var(0) + old * new * shift**2
        return float(np.max(np.abs(shift) / np.sqrt(variance / (total * old * new) + 1e-12)))


class Reference(BaseModel):
    """A model's score and statistics on data that suits it. Drift is measured against these."""

    score: float
    features: Moments
    code: Moments


def code_features(sides: TwoSided, reports: Reports, outputs: Values) -> Values:
    """The network side's features. The bits of a good code are uniform, and show little drift."""
    return np.hstack([reports, sides.features(outputs)])


class Proxy:
    """Estimates a model's score from an input's features, so that a UE needs no decoder.

    It is a linear fit to the last few batches whose score was measured.
    """

    def __init__(self) -> None:
        self._batches: deque[tuple[Values, Values]] = deque(maxlen=_PROXY_BATCHES)
        self._fit: tuple[Values, float] | None = None

    def learn(self, features: Values, scores: Values) -> None:
        self._batches.append((features, scores))
        features, scores = map(np.concatenate, zip(*self._batches, strict=True))
        centre, scale = features.mean(0), features.std(0) + 1e-6
        standard = (features - centre) / scale
        covariance = standard.T @ standard / len(scores) + _RIDGE * np.eye(len(centre))
        weights = np.linalg.solve(covariance, standard.T @ scores / len(scores)) / scale
        self._fit = weights, float(scores.mean() - centre @ weights)

    def estimate(self, features: Values) -> Values | None:
        if self._fit is None:
            return None
        weights, offset = self._fit
        return np.asarray((features @ weights + offset).clip(0, 1))
