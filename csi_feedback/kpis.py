"""The intermediate KPIs of CSI feedback, measured through real reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from csi_feedback.bits import Bits
from csi_feedback.codebook import ETypeII, legal_codebooks
from csi_feedback.geometry import Geometry
from csi_feedback.samples import Eigenvectors
from nwdaf_ml.data import Samples

_SAMPLES_AT_ONCE = 1024
_NORMAL_QUANTILE_95 = 1.96

_Key = TypeVar("_Key")


class Codec(Protocol):
    """Turns eigenvectors into bit strings and back: the codebook, or a learned model."""

    def encode(self, eigenvectors: Eigenvectors) -> Bits: ...

    def decode(self, bits: Bits) -> Eigenvectors: ...


@dataclass(frozen=True)
class Scores:
    """How well a codec restored each sample, and in how many bits."""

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


def subband_sgcs(estimates: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.float64]:
    """The squared generalized cosine similarity of unit vectors on the last axis: 0 to 1."""
    return np.asarray(np.minimum(np.abs((estimates.conj() * targets).sum(-1)) ** 2, 1), float)


def transmit(codec: Codec, samples: Samples) -> Scores:
    """Encode the samples, decode the bits, and score the result."""
    targets = samples.arrays["eigenvectors"]
    scores = np.empty(targets.shape[:-1])
    for at in range(0, len(targets), _SAMPLES_AT_ONCE):
        block = targets[at : at + _SAMPLES_AT_ONCE]
        bits = codec.encode(block)
        scores[at : at + len(block)] = subband_sgcs(codec.decode(bits), block)
    return Scores(bits.shape[1], scores)


def best_mix(points: Mapping[_Key, tuple[float, float]], bits: float) -> dict[_Key, float]:
    """The mix of one or two settings with the best score at a mean of at most `bits`.

    Each point is a setting's (bits, score). Any two may be mixed, since more bits do not always
    score better. If `bits` is below every setting, the smallest one is used.
    """
    budget = max(bits, min(size for size, _ in points.values()))
    mixes = [{key: 1.0} for key, (size, _) in points.items() if size <= budget]
    for (low, (few, _)), (high, (many, _)) in product(points.items(), repeat=2):
        if few < budget < many:
            share = (budget - few) / (many - few)
            mixes.append({low: 1 - share, high: share})
    return max(mixes, key=lambda mix: sum(share * points[key][1] for key, share in mix.items()))


def best_codebooks(
    bits: int, geometry: Geometry, samples: Samples
) -> dict[ETypeII, tuple[float, Scores]]:
    """The share and the scores of each setting in the best mix for these samples."""
    _, rank, subbands, _ = samples.arrays["eigenvectors"].shape
    codebooks = legal_codebooks(geometry, subbands, rank)
    smallest = min(codebook.bits for codebook in codebooks)
    if bits <= smallest:
        codebooks = [codebook for codebook in codebooks if codebook.bits == smallest]
    scores = {codebook: transmit(codebook, samples) for codebook in codebooks}
    points = {codebook: (each.bits, each.sgcs.mean()) for codebook, each in scores.items()}
    return {
        codebook: (share, scores[codebook]) for codebook, share in best_mix(points, bits).items()
    }


def codebook_at(bits: int, geometry: Geometry, samples: Samples) -> Scores:
    """The best that eType II does in a mean of `bits`, or in its smallest report."""
    parts = best_codebooks(bits, geometry, samples).values()
    spent = sum(share * scores.bits for share, scores in parts)
    sgcs = sum(share * scores.subband_sgcs for share, scores in parts)
    return Scores(round(spent), np.asarray(sgcs))


def mean_and_margin(
    values: NDArray[Any], users: NDArray[Any] | None = None
) -> tuple[float, float | None]:
    """The mean, and half its 95 % confidence interval. Samples of one user are not independent."""
    groups = np.arange(len(values)) if users is None else np.unique(users, return_inverse=True)[1]
    deviations = np.bincount(groups, values - values.mean())
    if (count := len(deviations)) < 2:
        return float(values.mean()), None
    error = np.sqrt((deviations**2).sum() * count / (count - 1)) / len(values)
    return float(values.mean()), float(_NORMAL_QUANTILE_95 * error)
