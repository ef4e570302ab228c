"""The clusters beside the main beam, as peaks in delay and azimuth."""

import math

import torch
from torch import Tensor

from csi_feedback.bits import width_of
from csi_feedback.geometry import Geometry
from csi_feedback.model.front_end import (
    Constants,
    centred,
    smooth_basis,
    strongest_products,
    tone_phases,
)
from csi_feedback.model.pair import Pair, packed_product

# The smoothest components belong to the main beam, and are kept out of the search.
_MAIN_BEAM_COMPONENTS = 4


def peak_grid(geometry: Geometry, subbands: int) -> tuple[int, int]:
    """The number of delays and of angles: about twice the resolution, in whole bits."""
    return 2 ** round(math.log2(2.2 * subbands)), 2 ** round(math.log2(2 * geometry.columns))


class PeakSearch(Constants):
    """Matching pursuit. A peak has one position, and a complex gain in each plane."""

    delay_phases: Tensor
    angle_phases: Tensor
    main_beam: Tensor
    atoms: Tensor
    atom_scales: Tensor
    slopes: Tensor

    def __init__(self, geometry: Geometry, subbands: int, count: int) -> None:
        super().__init__()
        self.count, self.columns, self.planes = count, geometry.columns, 2 * geometry.rows
        self.delays, self.angles = peak_grid(geometry, subbands)
        self.widths = [width_of(self.delays * self.angles)] * count
        self.feature_count = count * self.planes * 6
        self.constant("delay_phases", tone_phases(self.delays, subbands))
        self.constant("angle_phases", tone_phases(self.angles, self.columns))
        axes = [smooth_basis(subbands, 0.8), smooth_basis(self.columns, 0.75)]
        self.constant("main_beam", strongest_products(axes, _MAIN_BEAM_COMPONENTS))
        phases = self.delay_phases[:, None, :, None] + self.angle_phases[None, :, None, :]
        size = subbands * self.columns
        atoms = Pair.phasor(phases.reshape(-1, size)).map(self._beside_main_beam)
        scales = atoms.power().sum(1, keepdim=True).clamp(min=0.09 * size).rsqrt()
        self.constant("atoms", atoms.pack() * scales)
        self.constant("atom_scales", scales.view(self.delays, self.angles) ** 2)
        slopes = torch.cartesian_prod(centred(subbands), centred(self.columns)).T
        self.constant("slopes", (slopes / slopes.std(1, keepdim=True)).repeat(1, 2))

    def forward(self, packed: Tensor) -> tuple[Tensor, Tensor]:
        """Return the positions, and each peak's gains with their slopes in delay and angle."""
        rest = Pair.unpack(packed).map(
            lambda part: self._beside_main_beam(
                part.unflatten(2, (self.planes, -1)).transpose(1, 2).flatten(2)
            )
        )
        positions, gains = [], []
        for _ in range(self.count):
            positions.append(self._spectrum(rest).argmax(1))
            atom = Pair.unpack(self.atoms[positions[-1]][:, None])
            gains.append((rest * atom.conj()).map(lambda part: part.sum(2, keepdim=True)))
            rest = rest - gains[-1] * atom
        where = torch.stack(positions, 1)
        tilted = Pair.unpack((self.atoms[where][:, :, None] * self.slopes).flatten(1, 2))
        slopes = packed_product(rest.pack(), tilted.adjoint())
        return where, torch.cat([*(gain.pack() for gain in gains), slopes], 2).flatten(1)

    def _beside_main_beam(self, planes: Tensor) -> Tensor:
        return planes - planes @ self.main_beam @ self.main_beam.T

    def _spectrum(self, planes: Pair) -> Tensor:
        """The power at each position, by one transform per axis."""
        grid = planes.map(lambda part: part.unflatten(2, (-1, self.columns)))
        grid = (grid @ Pair.phasor(-self.angle_phases.T)).map(lambda part: part.transpose(2, 3))
        spectrum = packed_product(grid.pack(), Pair.phasor(-self.delay_phases.T))
        halves = Pair.unpack((spectrum * spectrum).sum(1))
        return ((halves.re + halves.im).transpose(1, 2) * self.atom_scales).flatten(1)
