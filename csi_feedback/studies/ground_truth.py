"""Training data as a UE would report it: compressed by an eType II codebook of high resolution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.codebook import ETypeII
from csi_feedback.samples import Eigenvectors

_SAMPLES_AT_ONCE = 512


@dataclass(frozen=True)
class HighResolutionETypeII(ETypeII):
    """The standard's structure with parameters of one's own. `combination` is not used."""

    amplitude_bits: int = 4
    phase_bits: int = 6
    beam_count: int = 10
    """L"""
    delay_share: float = 0.9
    """p"""
    coefficient_share: float = 0.31
    """beta"""

    @property
    def parameters(self) -> tuple[float, float, float, float]:
        beams = min(self.beam_count, self.geometry.ports // 2)
        return beams, self.delay_share, self.delay_share, self.coefficient_share


def compress(codebook: ETypeII, eigenvectors: Eigenvectors) -> NDArray[np.uint8]:
    """(samples, bytes)"""
    return np.concatenate([np.packbits(codebook.encode(b), axis=1) for b in _blocks(eigenvectors)])


def restore(codebook: ETypeII, reports: NDArray[np.uint8]) -> Eigenvectors:
    bits = (np.unpackbits(block, axis=1, count=codebook.bits) for block in _blocks(reports))
    return np.concatenate([codebook.decode(block) for block in bits])


def _blocks(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array[at : at + _SAMPLES_AT_ONCE] for at in range(0, len(array), _SAMPLES_AT_ONCE)]
