"""The two ends of temporal compression, which share nothing but bit strings."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csi_feedback.bits import Bits, pack, unpack
from csi_feedback.kpis import Scores, subband_sgcs
from csi_feedback.samples import Eigenvectors
from csi_feedback.temporal.tracker import Tracker

_LAYERS_AT_ONCE = 64

Mask = NDArray[np.bool_]


class _End:
    """One end of the link for a batch of users. A report concatenates the layers' bit strings."""

    @torch.no_grad()
    def __init__(self, tracker: Tracker, users: int, layers: int = 1) -> None:
        self._tracker, self._users, self._layers, self._slot = tracker, users, layers, 0
        self._forecast = tracker.forecast(tracker.start(users * layers), 0)

    @torch.no_grad()
    def _advance(self, bits: Bits, lost: Mask | None) -> Tensor:
        tracker = self._tracker
        fields = unpack(bits.reshape(self._users * self._layers, -1), tracker.widths(self._slot))
        missing = np.zeros(self._users, bool) if lost is None else lost
        state = tracker.decode(
            self._forecast, self._tensor(fields), self._tensor(missing.repeat(self._layers))
        )
        self._slot += 1
        self._forecast = tracker.forecast(state, self._slot)
        return tracker.samples(state)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self._tracker.grid.beams.device)


class UeEnd(_End):
    """The UE's end. In each slot, call `report` and then `sent`."""

    def report(self, eigenvectors: Eigenvectors) -> Bits:
        tracker = self._tracker
        samples = tracker.grid.from_ports(self._tensor(eigenvectors).flatten(0, 1))
        fields = tracker.encode(self._forecast, samples, self._slot)[0].cpu().numpy()
        return pack(fields, tracker.widths(self._slot)).reshape(self._users, -1)

    def sent(self, bits: Bits, lost: Mask | None = None) -> None:
        """`lost` marks the users whose report the network says that it missed."""
        self._advance(bits, lost)


class NetworkEnd(_End):
    """The network's end. In each slot, call `receive`."""

    def receive(self, bits: Bits, lost: Mask | None = None) -> Eigenvectors:
        """A `lost` user's bits are ignored, and its state is carried forward instead."""
        vectors = self._tracker.grid.to_ports(self._advance(bits, lost))
        return vectors.cpu().numpy().reshape(self._users, -1, *vectors.shape[1:])


def transmit_sequences(
    tracker: Tracker,
    sequences: NDArray[Any],
    lost: Mask | None = None,
    *,
    told: bool = True,
    restart: int | None = None,
) -> Scores:
    """Score each slot of each sequence, in that order. `lost` is (sequences, slots).

    If `told`, the UE learns of a loss before its next report. Otherwise the two states diverge,
    and the network holds its last estimate until both restart, every `restart` slots.
    """
    count, slots, layers = sequences.shape[:3]
    lost = np.zeros((count, slots), bool) if lost is None else lost
    scores = np.empty(sequences.shape[:-1])
    step = _LAYERS_AT_ONCE // layers
    for rows in (slice(at, at + step) for at in range(0, count, step)):
        known = np.zeros_like(sequences[rows, 0])
        for slot in range(slots):
            vectors, missed = sequences[rows, slot], lost[rows, slot]
            if slot % (restart or slots) == 0:
                ue = UeEnd(tracker, len(vectors), layers)
                network = NetworkEnd(tracker, len(vectors), layers)
                out_of_sync = np.zeros(len(vectors), bool)
            bits = ue.report(vectors)
            ue.sent(bits, missed if told else None)
            out_of_sync |= missed & (not told)
            known[~out_of_sync] = network.receive(bits, missed)[~out_of_sync]
            scores[rows, slot] = subband_sgcs(known, vectors)
    return Scores(bits.shape[1], scores.reshape(count * slots, layers, -1))
