"""The intermediate KPIs of CSI feedback, measured through real reports."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from csi_feedback.bits import Bits
from csi_feedback.codebook import PARAM_COMBINATIONS, ETypeII
from csi_feedback.geometry import Geometry
from csi_feedback.samples import Eigenvectors
from nwdaf_ml.data import Samples

_SAMPLES_AT_ONCE = 1024
_NORMAL_QUANTILE_95 = 1.96


class Codec(Protocol):
    def encode(self, eigenvectors: Eigenvectors) -> Bits: ...

    def decode(self, bits: Bits) -> Eigenvectors: ...


@dataclass(frozen=True)
class Scores:
    bits: int
    """The length of one report, over all layers."""
    subband_sgcs: NDArray[np.float64]
    """(samples, layers, subbands)"""

    @property
    def sgcs(self) -> NDArray[np.float64]:
        """(samples, layers)"""
        return np.asarray(self.subband_sgcs.mean(2))

    @property
    def nmse(self) -> NDArray[np.float64]:
        """Each sample's error ratio, between unit vectors at each subband's best common phase."""
        return np.asarray(2 - 2 * np.sqrt(self.subband_sgcs).mean((1, 2)))

    def weighted_sgcs(self, eigenvalues: NDArray[Any]) -> NDArray[np.float64]:
        """Each sample's SGCS, with layers weighted by their share of the subband's eigenvalues."""
        shares = eigenvalues / np.maximum(eigenvalues.sum(1, keepdims=True), 1e-30)
        return np.asarray((shares * self.subband_sgcs).sum(1).mean(1))


def transmit(codec: Codec, samples: Samples) -> Scores:
    """Encode, and score what the decoder makes of the bits."""
    targets = samples.arrays["eigenvectors"]
    scores = np.empty(targets.shape[:-1])
    for at in range(0, len(targets), _SAMPLES_AT_ONCE):
        block = targets[at : at + _SAMPLES_AT_ONCE]
        bits = codec.encode(block)
        scores[at : at + len(block)] = np.abs((codec.decode(bits).conj() * block).sum(-1)) ** 2
    return Scores(bits.shape[1], np.minimum(scores, 1))


def codebook_at(bits: int, geometry: Geometry, samples: Samples) -> Scores:
    """eType II between the two settings around `bits`, or its nearest setting outside them."""
    _, rank, subbands, _ = samples.arrays["eigenvectors"].shape
    codebooks = [ETypeII(number, geometry, subbands, rank) for number in PARAM_COMBINATIONS]
    codebooks.sort(key=lambda codebook: codebook.bits)
    below = [codebook for codebook in codebooks if codebook.bits <= bits][-1:]
    above = [codebook for codebook in codebooks if codebook.bits >= bits][:1]
    low, high = (below or above)[0], (above or below)[0]
    lower = transmit(low, samples)
    if low.bits == high.bits:
        return lower
    share = (bits - low.bits) / (high.bits - low.bits)
    upper = transmit(high, samples)
    return Scores(bits, (1 - share) * lower.subband_sgcs + share * upper.subband_sgcs)


def mean_and_margin(
    values: NDArray[Any], users: NDArray[Any] | None = None
) -> tuple[float, float | None]:
    """The mean, and half its 95 % confidence interval. A user's samples count as one draw."""
    groups = np.arange(len(values)) if users is None else np.unique(users, return_inverse=True)[1]
    deviations = np.bincount(groups, values - values.mean())
    if (count := len(deviations)) < 2:
        return float(values.mean()), None
    error = np.sqrt((deviations**2).sum() * count / (count - 1)) / len(values)
    return float(values.mean()), float(_NORMAL_QUANTILE_95 * error)
