"""A mean and a variance from sums that lose nothing when they are added."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.errors import InputError

# One float cannot hold a sum of squares precisely enough for the variance of values such as
# 1e9 ± 1. So a sum is sent as digits in base 2^32, which floats add exactly for 2^21 clients.
_BASE = Fraction(2**32)
_PLACES = range(-12, 12)


def flat(values: Any) -> NDArray[Any]:
    """A list, an array or a torch tensor as a 1-D array."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values).reshape(-1)


def moment_sums(name: str, values: Any) -> dict[str, float]:
    """The sums from which `Moments.of` recovers the mean and variance of all values."""
    numbers = flat(values).astype(np.float64, copy=False)
    if not len(numbers):
        return {}
    if not np.abs(numbers).max() < 1e50:
        raise InputError(f"{name}: a value is not finite, or beyond 1e50")
    rough_mean = float(numbers.mean())
    deviations = numbers - rough_mean
    center, rest = Fraction(rough_mean), Fraction(float(deviations.sum()))
    total = len(numbers) * center + rest
    squares = Fraction(float(np.square(deviations).sum())) + center * (total + rest)
    count = {f"{name}/n": float(len(numbers))}
    return count | _digits(f"{name}/sum", total) | _digits(f"{name}/squares", squares)


@dataclass(frozen=True)
class Moments:
    """The count, mean and variance of values that may be spread over several clients."""

    count: int
    mean: float
    variance: float
    """The population variance: divided by `count`."""

    @classmethod
    def of(cls, name: str, sums: Mapping[str, float]) -> Self:
        count = round(sums.get(f"{name}/n", 0))
        if count < 1:
            raise InputError(f"{name}: there are no values to score")
        mean = _number(f"{name}/sum", sums) / count
        variance = _number(f"{name}/squares", sums) / count - mean**2
        return cls(count, float(mean), max(float(variance), 0.0))

    def confidence_interval(self) -> tuple[float, float]:
        """Student's 95 % interval for the mean. One value gives no width."""
        from scipy.special import stdtrit  # Slow to import, and most callers never get here.

        if self.count < 2:
            return self.mean, self.mean
        margin = float(stdtrit(self.count - 1, 0.975)) * math.sqrt(self.variance / (self.count - 1))
        return self.mean - margin, self.mean + margin


def _digits(name: str, number: Fraction) -> dict[str, float]:
    whole, sign = round(abs(number) / _BASE**_PLACES.start), math.copysign(1, number)
    digits = {place: (whole >> 32 * index) % 2**32 for index, place in enumerate(_PLACES)}
    return {f"{name}{place:+}": sign * digit for place, digit in digits.items() if digit}


def _number(name: str, sums: Mapping[str, float]) -> Fraction:
    digits = {place: sums.get(f"{name}{place:+}") for place in _PLACES}
    terms = (Fraction(digit) * _BASE**place for place, digit in digits.items() if digit)
    return sum(terms, Fraction(0))
