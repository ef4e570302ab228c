"""Proportional-fair multi-user scheduling and precoding, from the reported CSI alone."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from csi_feedback.studies.throughput.link import LinkAdaptation, layer_sinrs
from csi_feedback.studies.throughput.network import Drop

_MOST_LAYERS = 12
_HIGHEST_EFFICIENCY = 7.4  # bit/s/Hz at the top MCS
_PAIRING_STRIDE = 3  # Pairing looks at every third subband.


@dataclass(frozen=True)
class Scheduler:
    """Chooses the users and precoders of every cell, and returns the rates that they get."""

    drop: Drop
    link: LinkAdaptation
    reported: Tensor
    """(users, layers, subbands, ports): the eigenvectors that the base stations decoded."""
    leakage: float = 0.0
    """The share of a cell's power that is expected to interfere because of CSI errors.
    A higher value pairs fewer users and regularises the precoder."""
    later_layers: float = 1.0
    """A factor on the CQI of layers after the first, which use up a UE's spare antennas."""

    @cached_property
    def cqi(self) -> Tensor:
        """(users, layers, subbands). The UE works it out for the precoder that it reports."""
        rank = self.reported.shape[1]
        true = torch.from_numpy(self.drop.eigenvectors[:, :rank])
        quality = self.drop.quality[:, :rank] * (self.reported.conj() * true).sum(3).abs().square()
        quality[:, 1:] *= self.later_layers
        return quality

    def serve(self, users: Tensor, weights: Tensor) -> Tensor:
        """One decision of every cell. Each flow has a user and a weight, and gets a bit rate."""
        from sionna.phy.mimo import rzf_precoding_matrix

        drop, rank = self.drop, self.reported.shape[1]
        cells, flows = _flows_by_cell(drop.serving[users])
        # A candidate is one layer of one flow, so pairing adapts the rank too.
        vectors = self.reported[users[flows]].flatten(1, 2).transpose(1, 2)
        quality = self.cqi[users[flows]].flatten(1, 2).transpose(1, 2)
        flows = flows.repeat_interleave(rank, 1)
        few = slice(None, None, _PAIRING_STRIDE)
        chosen = self._pair(vectors[:, few], quality[:, few], weights[flows] * (flows >= 0))

        layers = (chosen >= 0).sum(1)[:, None, None]
        rows = self._amplitudes(quality, layers)[..., None] * vectors.conj()
        rows = rows.take_along_dim(chosen.clamp(min=0)[:, None, :, None], 2)
        rows = rows * (chosen >= 0)[:, None, :, None]
        precoders = rzf_precoding_matrix(rows, 1.0, "single") / layers[..., None].sqrt()

        cell, layer = (chosen >= 0).nonzero().T
        owners = flows[cell, chosen[cell, layer]]
        channels, receiver = drop.channels, users[owners]
        if len(cells) < len(channels) or 2 * len(users) < len(drop.serving):
            # Under light load, leave out the silent cells and the idle users.
            receivers, receiver = torch.unique(receiver, return_inverse=True)
            subbands = torch.arange(channels.shape[1])[:, None]
            channels = channels[cells[:, None, None], subbands, receivers]
        sinrs = layer_sinrs(channels, precoders, torch.stack([cell, layer, receiver], 1))
        return self.link.rates(sinrs, owners, len(users))

    def _amplitudes(self, quality: Tensor, layers: Tensor | int) -> Tensor:
        """The square root of a layer's SINR, counting only power sharing and leakage."""
        return (quality / layers / (1 + self.leakage * quality * (1 - 1 / layers))).sqrt()

    def _pair(self, vectors: Tensor, quality: Tensor, weights: Tensor) -> Tensor:
        """Add the best candidate while the weighted rate grows. Unused places hold -1.

        A layer's 1 + SINR under regularised zero forcing is taken from the dual uplink: the
        reciprocal of its diagonal entry in the inverse of I + Gram matrix.
        """
        gram = vectors.conj() @ vectors.mT
        chosen = torch.full((len(weights), min(_MOST_LAYERS, weights.shape[1])), -1)
        best, cells = torch.full((len(weights),), -1.0), torch.arange(len(weights))
        for count in range(chosen.shape[1]):
            taken = chosen[cells, :count]
            size = self._amplitudes(quality[cells], count + 1)
            scaled = gram[cells] * (size[..., None] * size[..., None, :])
            links = scaled.take_along_dim(taken[:, None, :, None], 2)
            inverse = torch.linalg.inv(
                links.take_along_dim(taken[:, None, None], 3) + torch.eye(count)
            )
            # The Schur complement gives the larger inverse for every candidate at once.
            solved = inverse @ links
            own = (1 + size**2 - (links.conj() * solved).real.sum(2)).clamp(min=1)
            diagonal = inverse.diagonal(dim1=2, dim2=3).real[..., None]
            others = 1 / (diagonal + (solved * solved.conj()).real / own[:, :, None])
            merit = weights[cells] * _efficiency(own)
            merit += (weights[cells].gather(1, taken)[..., None] * _efficiency(others)).sum(1)
            merit = merit.scatter(1, taken, -1).masked_fill(weights[cells] == 0, -1)
            merit, candidate = merit.max(1)
            grows = merit > best[cells]
            cells = cells[grows]
            if len(cells) == 0:
                return chosen[:, :count]
            chosen[cells, count], best[cells] = candidate[grows], merit[grows]
        return chosen


def _efficiency(one_plus_sinr: Tensor) -> Tensor:
    return one_plus_sinr.log2().clamp(0, _HIGHEST_EFFICIENCY).mean(1)


def _flows_by_cell(serving: Tensor) -> tuple[Tensor, Tensor]:
    """The cells that have flows, and the flows of each, padded with -1."""
    cells, counts = torch.unique(serving, return_counts=True)
    groups = serving.argsort(stable=True).split(counts.tolist())  # type: ignore[no-untyped-call]
    return cells, torch.nn.utils.rnn.pad_sequence(list(groups), True, -1)
