"""The angle-delay domain, which separates a channel's clusters and their Doppler shifts.

A sample is a complex (..., subbands, 2 polarisations, columns x rows) tensor.
"""

import torch
from torch import Tensor

from csi_feedback.geometry import Geometry
from csi_feedback.model.front_end import Constants, tone_phases


class Grid(Constants):
    """Transforms between ports and the angle-delay grid. An atom has unit energy per subband."""

    delay_tones: Tensor
    beams: Tensor
    inward: Tensor
    outward: Tensor

    def __init__(self, geometry: Geometry, subbands: int, shape: tuple[int, int, int]) -> None:
        """`shape` counts the points in delay, azimuth and elevation."""
        super().__init__()
        self.shape = shape
        delays, across, up = (
            torch.exp(1j * tone_phases(points, length))
            for points, length in zip(
                shape, (subbands, geometry.columns, geometry.rows), strict=True
            )
        )
        self.constant("delay_tones", delays)
        self.constant("beams", torch.kron(across, up) / (geometry.ports / 2) ** 0.5)
        self.constant("inward", torch.tensor(geometry.port_order))
        self.constant("outward", self.inward.argsort())

    def from_ports(self, vectors: Tensor) -> Tensor:
        return torch.unflatten(vectors[..., self.inward], -1, (2, -1))

    def to_ports(self, samples: Tensor) -> Tensor:
        """Unit-norm vectors in the data's port order. Zero stays zero."""
        return (samples / norm(samples).clamp(min=1e-15)).flatten(-2)[..., self.outward]

    def gains(self, samples: Tensor) -> Tensor:
        """The correlation with every atom: (..., delays, 2, beams)."""
        delays = self.delay_tones.conj() @ samples.flatten(-2) / samples.shape[-3]
        return torch.unflatten(delays, -1, (2, -1)) @ self.beams.mH

    def samples(self, gains: Tensor) -> Tensor:
        """The inverse of `gains`."""
        density = (
            gains.shape[-3] * gains.shape[-1] / self.delay_tones.shape[1] / self.beams.shape[1]
        )
        ports = (gains @ self.beams).flatten(-2)
        return torch.unflatten(self.delay_tones.T @ ports / density, -1, (2, -1))


def power(values: Tensor) -> Tensor:
    return values.real.square() + values.imag.square()


def norm(samples: Tensor) -> Tensor:
    """Of each subband, with the axes kept."""
    return (power(samples).sum((-2, -1), keepdim=True) + 1e-30).sqrt()


def phase_aligned(samples: Tensor, guide: Tensor) -> Tensor:
    """Give each subband the phase that brings it closest to `guide`. SGCS ignores that phase."""
    return samples * torch.sgn((guide * samples.conj()).sum((-2, -1), keepdim=True) + 1e-12)


def sgcs(estimate: Tensor, target: Tensor) -> Tensor:
    """The mean over subbands. `target` has unit norm."""
    inner = (estimate * target.conj()).sum((-2, -1))
    return (power(inner) / power(estimate).sum((-2, -1)).clamp(min=1e-9)).mean(-1)
