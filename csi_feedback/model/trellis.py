"""Trellis-coded quantization with uneven rates.

A window of 12 bits slides over the code, 4 bits at a step, and looks up that step's latents in a
fixed Gaussian table. The Viterbi algorithm finds the nearest code. Its error is close to that of
the Gaussian test channel of rate-distortion theory, so training adds that channel's noise instead
of searching.
"""

import numpy as np
import torch
from torch import Tensor

from csi_feedback.model.quantizers import Quantizer

_STEP_BITS = 4
_BRANCHES, _STATES, _WINDOWS = 16, 256, 4096
_FIRST_BITS = 12
# A latent is placed where this many more bits than its predecessors need have been read.
_LOOKAHEAD_BITS = 3
# The share of the code's bits that an ideal quantizer would need for the same error.
_EFFICIENCY = 0.93
_LOWEST_RATE = 0.05


class TrellisQuantizer(Quantizer):
    """The default quantizer. It codes all latents of a sample jointly."""

    noise: Tensor
    tables: Tensor
    latent_steps: Tensor
    first_costs: Tensor

    def __init__(self, bits: int, latents: int, in_training: bool) -> None:
        super().__init__(latents, in_training)
        later = max(0, -((_FIRST_BITS - bits) // _STEP_BITS))
        self.widths = [bits - later * _STEP_BITS] + [_STEP_BITS] * later
        # Uneven rates let the encoder spend bits as reverse water-filling would.
        rates = np.linspace(0, 1, latents) + _LOWEST_RATE
        rates *= bits / rates.sum()
        needed = rates.cumsum() - rates / 2 + _LOOKAHEAD_BITS
        steps = np.searchsorted(np.cumsum(self.widths), needed).clip(max=later)
        self._edges = np.searchsorted(steps, np.arange(later + 2)).tolist()
        self.constant("latent_steps", torch.tensor(steps))
        self.constant("noise", torch.tensor(4.0 ** (-_EFFICIENCY * rates)).float())
        self.constant("first_costs", 1e9 * (torch.arange(_WINDOWS) >= 2 ** self.widths[0]))
        self._has_tables = False

    def forward(self, latents: Tensor) -> tuple[Tensor, float]:
        means = self._means(latents)
        if not self.in_training:
            return means, 0.0
        return means + self.noise.sqrt() * torch.randn_like(means), 0.0

    def encode(self, latents: Tensor, choices: int) -> Tensor:
        # Minus the log-likelihood ratio of the test channel to the table's own distribution.
        pull, weight = -2 * self._means(latents) / self.noise, 1 / self.noise - 1
        tables = self.lookup_tables()
        spans = [slice(*edge) for edge in zip(self._edges, self._edges[1:], strict=False)]
        energies = [weight[span] @ tables[span] ** 2 for span in spans]
        energies[0] = energies[0] + self.first_costs
        arrivals = [latents.new_zeros(latents.shape[0], _STATES)]
        for span, energy in zip(spans, energies, strict=True):
            costs = _costs(energy, pull[:, span], tables[span]).view(-1, _STATES, _BRANCHES)
            costs += arrivals[-1][..., None]
            arrivals.append(costs.view(-1, _BRANCHES, _STATES).amin(1))

        # Trace back. Recomputing the decisions on the best paths is faster than storing them all.
        state = arrivals.pop().topk(min(choices, _STATES), largest=False).indices
        oldest = _STATES * torch.arange(_BRANCHES, device=latents.device)
        fields = []
        for span, energy, arrival in reversed(list(zip(spans, energies, arrivals, strict=True))):
            windows = (state[..., None] + oldest).flatten(1)
            costs = energy[windows] + arrival.gather(1, windows // _BRANCHES)
            if span.stop > span.start:
                costs = costs + (tables[span].T[windows] * pull[:, None, span]).sum(2)
            window = state + _STATES * torch.unflatten(costs, 1, (-1, _BRANCHES)).argmin(2)
            fields.append(window if span is spans[0] else window % _BRANCHES)
            state = window // _BRANCHES
        return torch.stack(fields[::-1], 2)

    def decode(self, fields: Tensor) -> Tensor:
        windows = [fields[:, 0]]
        for step in range(1, len(self.widths)):
            windows.append(windows[-1] % _STATES * _BRANCHES + fields[:, step])
        rows = torch.stack(windows, 1).index_select(1, self.latent_steps)
        starts = _WINDOWS * torch.arange(self.latents, device=fields.device)
        return self.lookup_tables().flatten()[rows + starts]

    def lookup_tables(self) -> Tensor:
        """(latents, windows). Made on first use, since training has no need of them."""
        if not self._has_tables:
            self.constant("tables", _gaussian_tables(self.latents).to(self.noise.device))
            self._has_tables = True
        return self.tables

    def _means(self, latents: Tensor) -> Tensor:
        """At this power, the test channel carries the same number of bits for every sample."""
        power = (latents * latents).sum(1, keepdim=True).clamp(min=1e-12)
        return latents * ((1 - self.noise).sum() / power).sqrt()


def _costs(energy: Tensor, pull: Tensor, table: Tensor) -> Tensor:
    if len(table) == 0:
        return energy.repeat(pull.shape[0], 1)
    return torch.addmm(energy, pull, table)


def _gaussian_tables(latents: int) -> Tensor:
    """Latin squares: the branches into a state, and those out of it, cover all quantiles."""
    # The tables are part of the model format. NumPy has frozen the stream of RandomState.
    random = np.random.RandomState(0)
    middles = _STATES // _BRANCHES
    oldest, newest, labels = random.rand(3, latents, middles, _BRANCHES).argsort(-1)
    square = (oldest[..., None] + newest[..., None, :]) % _BRANCHES
    strata = np.take_along_axis(labels[..., None, :], square, -1).swapaxes(1, 2)
    quantiles = (strata + random.rand(*strata.shape)) / _BRANCHES
    return torch.as_tensor(torch.special.ndtri(torch.tensor(quantiles)).float().flatten(1))
