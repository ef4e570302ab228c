"""A forecast, and how far to trust it."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

LEVELS = (50, 80, 95)
"""The prediction intervals that are measured for each step, in percent."""


def interval_name(step: int, level: int) -> str:
    return f"step_{step}/interval_{level}"


@dataclass(frozen=True)
class Prediction:
    """One step of a forecast. Its uncertainty is that of the errors on the validation data."""

    step: int
    """From 1, in sampling periods after the last value."""
    value: float
    widths: Mapping[int, float]
    """The half-width of the prediction interval at each of `LEVELS`."""

    @property
    def low(self) -> float:
        """The lower end of the 95 % prediction interval."""
        return self.value - self.widths[95]

    @property
    def high(self) -> float:
        return self.value + self.widths[95]

    def confidence(self, tolerance: float) -> float:
        """The probability that the real value lies within `tolerance` of this one."""
        normal, widest = NormalDist(), self.widths[LEVELS[-1]]
        if widest == 0:
            return 1.0
        # Between and beyond the measured intervals, errors are taken to fall off as normal ones do.
        scores = [normal.inv_cdf(0.5 + level / 200) for level in LEVELS]
        widths = [self.widths[level] for level in LEVELS]
        score = np.interp(tolerance, [0, *widths], [0, *scores]) * max(tolerance / widest, 1)
        return 2 * normal.cdf(float(score)) - 1

    def probability_above(self, threshold: float) -> float:
        """The probability that the real value exceeds `threshold`, if errors are symmetric."""
        beyond = (1 - self.confidence(abs(threshold - self.value))) / 2
        return beyond if threshold >= self.value else 1 - beyond
