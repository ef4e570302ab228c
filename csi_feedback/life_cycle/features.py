"""Statistics of a channel that a UE can work out without any model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.geometry import Geometry
from csi_feedback.samples import Eigenvectors

_POWER_ITERATIONS = 4
_STRONGEST_PATHS = [1, 2, 4, 8, 16]
_STRONGEST_BEAMS = [1, 2, 4]


def channel_features(eigenvectors: Eigenvectors, geometry: Geometry) -> NDArray[np.float64]:
    """(samples, features), as a mean over the layers. No subband's phase changes them."""
    count, layers, subbands, ports = eigenvectors.shape
    vectors = eigenvectors[..., geometry.port_order].reshape(-1, subbands, ports)
    gram = vectors @ vectors.conj().mT
    coherence = np.abs(gram) ** 2
    over_frequency = [coherence.diagonal(lag, 1, 2).mean(1) for lag in (1, 2, subbands // 2)]

    panel = _aligned(vectors, gram).reshape(-1, subbands, 2, geometry.columns, geometry.rows)
    polarisations, columns, rows = (_neighbours(panel, axis) for axis in (2, 3, 4))
    over_space = [*map(np.abs, (polarisations, columns, rows)), rows.real, rows.imag]

    # Steer to the mean direction, so that a narrow beam falls into one FFT bin.
    turn = np.exp(-1j * np.angle(columns)[:, None] * np.arange(geometry.columns))
    spectrum = np.fft.fft2(panel * turn[:, None, None, :, None], axes=(1, 3), norm="ortho")
    power = (np.abs(spectrum) ** 2).sum((2, 4)) / subbands
    features = [
        *over_frequency,
        *over_space,
        power[:, 0].sum(1),
        power[:, [1, -1]].sum((1, 2)),
        _strongest(power.reshape(len(power), -1), _STRONGEST_PATHS),
        _strongest(power.sum(1), _STRONGEST_BEAMS),
    ]
    return np.asarray(np.column_stack(features).reshape(count, layers, -1).mean(1), np.float64)


def _aligned(vectors: NDArray[Any], gram: NDArray[Any]) -> NDArray[Any]:
    """Align each subband's phase to the wideband eigenvector."""
    middle = gram.shape[1] // 2
    wideband = gram[:, :, middle, None]
    for _ in range(_POWER_ITERATIONS):
        wideband = gram @ wideband
    return np.asarray(vectors * np.exp(-1j * np.angle(wideband)))


def _neighbours(panel: NDArray[Any], axis: int) -> NDArray[Any]:
    """The correlation of ports that are next to each other along an axis."""
    ports = np.moveaxis(panel, axis, 1)
    return np.asarray((ports[:, 1:] * ports[:, :-1].conj()).sum((1, 2, 3, 4)) / panel.shape[1])


def _strongest(power: NDArray[Any], counts: list[int]) -> NDArray[Any]:
    """The power in so many of the strongest bins."""
    totals = np.sort(power)[:, ::-1].cumsum(1)
    return totals[:, np.minimum(counts, power.shape[1]) - 1]
