"""Which values are significant, and the levels that stand for them."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from nwdaf_ml.compression.entropy import Levels, deflate, level_sections

Floats = NDArray[np.float32]

_SAMPLED_RUNS, _RUN_LENGTH = 256, 256
_SEARCH_STEPS = 14
_SEARCH_RANGE = 2.0**-18
# Zero gets a wider cell than the other levels, since it is the cheapest to code.
_STEP_PER_THRESHOLD = 1.5
_SMALLEST = 1e-30
# Below this, zlib's own bytes would leave a tiny model no room to learn.
_LEAST_BUDGET_BYTES = 128


class Coding(BaseModel):
    """How a change to a model is made small."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    ratio: float | None = Field(
        None, ge=2, le=1000, description="Make each file this many times smaller than in float32."
    )
    keep: float | None = Field(
        None, gt=0, le=1, description="Or send this share of the values, the largest ones."
    )
    bits: Literal[16, 8, 4] | None = Field(
        None, description="Per value sent. By default the levels are as coarse as the threshold."
    )

    @model_validator(mode="after")
    def _is_decided(self) -> Self:
        if self.ratio and self.keep:
            raise ValueError("give either `ratio` or `keep`")
        if not (self.ratio or self.keep or self.bits):
            raise ValueError("compression needs `ratio`, `keep` or `bits`")
        return self


@dataclass(frozen=True)
class Scale:
    """Sizes below `threshold` get level 0, and each `step` above it the next, up to `top`."""

    threshold: Floats
    step: Floats
    top: int

    def of(self, tensors: int | NDArray[np.intp]) -> "Scale":
        return Scale(self.threshold[tensors], self.step[tensors], self.top)

    def levels(self, values: Floats) -> Levels:
        sizes = np.abs(values)
        sizes -= self.threshold - self.step
        with np.errstate(over="ignore"):
            sizes /= self.step
        np.clip(sizes, 0, self.top, out=sizes)
        return np.copysign(sizes, values, out=sizes).astype(np.int16)


def restored(levels: Levels, offset: np.float32, step: np.float32) -> Floats:
    """Only IEEE 754 products and sums, so that every machine gets the same bits."""
    values: Floats = levels * step
    values += np.sign(levels) * offset
    return values


def choose_scale(
    values: Floats, ends: NDArray[np.intp], peaks: Floats, coding: Coding, spare_bytes: int
) -> tuple[Scale, Floats]:
    """Return each tensor's scale, and its offset for `restored`.

    `values` holds tensors that end at `ends`, and whose largest sizes are `peaks`. The threshold
    is found on a sample, so that its cost does not grow with the model.
    """
    places = _sampled(len(values))
    sample, tensors = values[places], np.searchsorted(ends, places, side="right")
    threshold = 0.0
    if coding.keep:
        threshold = float(np.quantile(np.abs(sample), 1 - coding.keep))
    elif coding.ratio:
        budget = max(values.nbytes / coding.ratio - spare_bytes, _LEAST_BUDGET_BYTES)
        budget *= len(sample) / len(values)
        threshold = max(float(peaks.max()), _SMALLEST) * (1 + 2**-10)
        too_low = threshold * _SEARCH_RANGE
        for _ in range(_SEARCH_STEPS):
            middle = (too_low * threshold) ** 0.5
            levels = _scale(middle, peaks, coding).of(tensors).levels(sample)
            if len(deflate(level_sections(levels))) <= budget:
                threshold = middle
            else:
                too_low = middle
    scale = _scale(threshold, peaks, coding)
    return scale, scale.threshold - scale.step * (1 - _centroid(sample, scale.of(tensors)))


def _scale(threshold: float, peaks: Floats, coding: Coding) -> Scale:
    top = 2 ** ((coding.bits or 16) - 1) - 1
    # No finer than it takes for the top level to reach the peak.
    thresholds = np.maximum(peaks / (2 * top + 1), np.float32(max(threshold, _SMALLEST)))
    steps = np.maximum((peaks - thresholds) / top, thresholds / top)
    if coding.bits is None:
        steps = np.maximum(steps, _STEP_PER_THRESHOLD * thresholds)
    return Scale(thresholds, steps, top)


def _centroid(sample: Floats, scale: Scale) -> float:
    """Where in its cell the average significant value lies, from 0 to 1."""
    steps_above = (np.abs(sample, dtype=np.float64) - scale.threshold) / scale.step
    significant = steps_above[steps_above >= 0]
    return float(np.mean(significant % 1)) if len(significant) else 0.5


def _sampled(count: int) -> NDArray[Any]:
    if count <= _SAMPLED_RUNS * _RUN_LENGTH:
        return np.arange(count)
    starts = np.linspace(0, count - _RUN_LENGTH, _SAMPLED_RUNS, dtype=np.intp)
    return np.add.outer(starts, np.arange(_RUN_LENGTH)).ravel()
