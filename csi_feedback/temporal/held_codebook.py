"""Reports that are sent less often than every slot, and held in between."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.codebook import legal_codebooks
from csi_feedback.geometry import Geometry
from csi_feedback.kpis import Codec, Scores, best_mix, subband_sgcs
from csi_feedback.temporal.codec import Mask

PERIODS = (1, 2, 4, 8)

_SAMPLES_AT_ONCE = 1024


def decoded_slots(codec: Codec, sequences: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """What the network makes of a report of each slot, and the bits of one report."""
    flat = sequences.reshape(-1, *sequences.shape[2:])
    starts = range(0, len(flat), _SAMPLES_AT_ONCE)
    reports = [codec.encode(flat[at : at + _SAMPLES_AT_ONCE]) for at in starts]
    decoded = np.concatenate([codec.decode(block) for block in reports])
    return decoded.reshape(sequences.shape), reports[0].shape[1]


def held_sgcs(decoded: NDArray[Any], sequences: NDArray[Any], arrived: Mask) -> NDArray[Any]:
    """Each slot against the latest report that arrived. Before the first, the score is 0."""
    latest = np.maximum.accumulate(np.where(arrived, np.arange(arrived.shape[1]), -1), 1)
    held = decoded[np.arange(len(decoded))[:, None], latest]
    return subband_sgcs(held, sequences) * (latest >= 0)[..., None, None]


class HeldCodebook:
    """eType II at every legal setting and every reporting period, on one set of sequences."""

    def __init__(self, geometry: Geometry, sequences: NDArray[Any]) -> None:
        count, slots, rank, subbands, _ = sequences.shape
        self._sgcs: dict[tuple[int, int], NDArray[Any]] = {}
        self._points: dict[tuple[int, int], tuple[float, float]] = {}
        for codebook in legal_codebooks(geometry, subbands, rank):
            decoded, bits = decoded_slots(codebook, sequences)
            for period in PERIODS:
                due = np.broadcast_to(np.arange(slots) % period == 0, (count, slots))
                sgcs = held_sgcs(decoded, sequences, due).reshape(-1, rank, subbands)
                self._sgcs[codebook.combination, period] = sgcs
                self._points[codebook.combination, period] = bits * due.mean(), sgcs.mean()

    def at(self, bits: int) -> tuple[Scores, int]:
        """The best mix within a mean of `bits` a slot, and the period that it uses most."""
        mix = best_mix(self._points, bits)
        spent = sum(share * self._points[key][0] for key, share in mix.items())
        sgcs = sum(share * self._sgcs[key] for key, share in mix.items())
        _, period = max(mix, key=mix.__getitem__)
        return Scores(round(spent), np.asarray(sgcs, float)), period
