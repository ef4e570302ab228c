"""The base station's antenna ports, and how to find their arrangement from data."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PORTS = range(16, 65, 2)
SUBBANDS = range(4, 20)
MAX_RANK = 4

_SEARCH_STARTS = 24


@dataclass(frozen=True)
class Geometry:
    """A dual-polarised panel of N1 `columns` and N2 `rows` (TS 38.214 clause 5.2.2.2)."""

    columns: int
    rows: int
    order: tuple[int, ...] | None = None
    """The data's port at each place of the standard order: polarisation, column, row."""

    @classmethod
    def usual(cls, ports: int) -> "Geometry":
        rows = 2 if ports % 4 == 0 else 1
        return cls(ports // 2 // rows, rows)

    @property
    def ports(self) -> int:
        return 2 * self.columns * self.rows

    @property
    def port_order(self) -> list[int]:
        return list(self.order or range(self.ports))


def port_similarity(eigenvectors: NDArray[Any]) -> NDArray[np.float64]:
    """Sum the squared wideband correlation of each pair of ports over (samples, subbands, ports)."""
    total = np.zeros((eigenvectors.shape[-1],) * 2)
    for at in range(0, len(eigenvectors), 1024):
        block = eigenvectors[at : at + 1024]
        block = block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-12)
        total += (np.abs(block.mT @ block.conj()) ** 2).sum(0, dtype=np.float64)
    return total


def find_geometry(similarity: NDArray[np.float64], shape: tuple[int, int] | None) -> Geometry:
    """Choose the panel and port order under which similarity depends on distance alone.

    The standard order on the usual panel, or on one of the given `shape`, stays unless another
    arrangement explains the data far better.
    """
    ports = len(similarity)
    usual = Geometry(*shape) if shape else Geometry.usual(ports)
    panels = [usual] if shape else list(_panels(ports))
    standard = min(panels, key=lambda panel: _misfit(similarity, panel))
    if 2 * _misfit(similarity, standard) >= _misfit(similarity, usual):
        standard = usual
    reordered = min(
        (found for panel in panels for found in _reorderings(similarity, panel)),
        key=lambda panel: _misfit(similarity, panel),
    )
    better = 2 * _misfit(similarity, reordered) < _misfit(similarity, standard)
    return reordered if better else standard


def _panels(ports: int) -> Iterator[Geometry]:
    half = ports // 2
    return (Geometry(half // n, n) for n in range(1, half + 1) if half % n == 0 and n * n <= half)


def _offsets(panel: Geometry) -> NDArray[np.int64]:
    """The distance between each pair of ports in (polarisation, column, row)."""
    places = np.indices((2, panel.columns, panel.rows)).reshape(3, -1)
    return np.asarray(np.abs(places[:, :, None] - places[:, None]))


def _misfit(similarity: NDArray[np.float64], panel: Geometry) -> float:
    """How much the similarity varies among pairs at the same distance."""
    values = similarity[np.ix_(panel.port_order, panel.port_order)].ravel()
    distance = np.ravel_multi_index(tuple(_offsets(panel)), (2, panel.columns, panel.rows)).ravel()
    means = np.bincount(distance, values) / np.bincount(distance)
    # The floor keeps rounding errors from deciding between perfect fits.
    return float(np.mean((values - means[distance]) ** 2) + 1e-8 * np.mean(values**2))


def _reorderings(similarity: NDArray[np.float64], panel: Geometry) -> Iterator[Geometry]:
    """Port orders worth trying: the axes in any sequence, and any that put similar ports close."""
    from scipy.optimize import quadratic_assignment

    sizes = (2, panel.columns, panel.rows)
    polarisation, column, row = _offsets(panel)
    closeness = 0.5**polarisation * 0.85**column * 0.75**row
    orders = [
        np.arange(panel.ports).reshape([sizes[a] for a in axes]).transpose(np.argsort(axes)).ravel()
        for axes in itertools.permutations(range(3))
    ]
    options = {"maximize": True, "P0": "randomized", "rng": np.random.default_rng(0)}
    for _ in range(_SEARCH_STARTS):
        orders.append(quadratic_assignment(closeness, similarity, options=options).col_ind)
    # Swapping two axes of one length fits equally well: the closest arrangement comes first.
    orders.sort(key=lambda order: -np.sum(closeness * similarity[np.ix_(order, order)]))
    return (Geometry(panel.columns, panel.rows, tuple(order.tolist())) for order in orders)
