"""Finds the panel and the port order of data that does not state them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.geometry import Geometry
from nwdaf_ml.data import Samples
from nwdaf_ml.errors import InputError

_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 1024
# Below this share of the power in one beam, no arrangement looks like an antenna panel.
_LEAST_BEAM_POWER = 0.25


def geometry_in(samples: Samples, array: tuple[int, int] | None = None) -> Geometry:
    """The arrangement that puts the most power into each sample's strongest beam.

    `array` restricts it to that (N1, N2). In doubt, the standard order on the usual panel wins.
    """
    if stated := samples.info.get("array"):
        return Geometry(*stated)
    vectors = samples.arrays["eigenvectors"][:: -(-len(samples) // _MOST_SAMPLES), 0]
    ports = vectors.shape[2]
    usual = Geometry(*array) if array else Geometry.usual(ports)
    if usual.ports != ports or usual.columns < usual.rows or usual.rows < 1:
        raise InputError(f"`array` must be N1 >= N2 with 2 x N1 x N2 = {ports} ports")
    if len(vectors) < _FEWEST_SAMPLES:
        return usual
    covariance = vectors.mT @ vectors.conj() / vectors.shape[1]
    half = ports // 2
    shapes = [(half // n, n) for n in range(1, half + 1) if half % n == 0 and n * n <= half]
    panels = [usual] if array else [Geometry(*shape) for shape in shapes]

    def merit(panel: Geometry) -> float:
        # One row of ports also passes for several, and then needs a bonus to win.
        bonus = 0.02 * (panel.order is None) + 0.01 * (panel == usual) + 0.025 * (panel.rows == 1)
        return _beam_power(covariance[::4] if len(vectors) > 512 else covariance, panel) + bonus

    reordered = (found for panel in panels for found in _reorderings(covariance, panel))
    best = max(dict.fromkeys([*panels, *reordered]), key=merit)
    return best if _beam_power(covariance, best) >= _LEAST_BEAM_POWER else usual


def _beam_power(covariance: NDArray[Any], panel: Geometry) -> float:
    def tones(size: int) -> NDArray[Any]:
        turns = np.outer(np.arange(size), np.arange(4 * size)) / (4 * size)
        return np.asarray(np.exp(2j * np.pi * turns) / size**0.5, np.complex64)

    beams = np.kron(tones(panel.columns), tones(panel.rows))
    halves = np.reshape(panel.port_order, (2, -1))
    both = sum(covariance[:, half[:, None], half] for half in halves)
    weights = (beams.conj()[:, None] * beams).reshape(-1, beams.shape[1])
    return float((np.reshape(both, (len(covariance), -1)) @ weights).real.max(1).mean())


def _reorderings(covariance: NDArray[Any], panel: Geometry) -> Iterator[Geometry]:
    """The three axes in any sequence, and the order that neighbouring ports give away."""
    sizes, ports = (2, panel.columns, panel.rows), np.arange(panel.ports)
    orders = [
        ports.reshape([sizes[axis] for axis in axes]).transpose(np.argsort(axes))
        for axes in itertools.permutations(range(3))
    ]
    for first, second in ((panel.columns, panel.rows), (panel.rows, panel.columns)):
        lines = _chains(covariance, ports[:, None], first)
        if (planes := _chains(covariance, lines, second)).size == panel.ports:
            grid = planes.reshape(2, second, first)
            orders += [grid.mT] if first == panel.columns else []
            orders += [grid] if second == panel.columns else []
    return (Geometry(panel.columns, panel.rows, tuple(each.ravel().tolist())) for each in orders)


def _chains(covariance: NDArray[Any], groups: NDArray[Any], length: int) -> NDArray[Any]:
    """Line up (groups, ports) in chains of `length` equal steps. Empty if they form none.

    The two most alike groups are one step apart. So is any pair whose phase difference follows
    theirs from sample to sample.
    """
    count = len(groups)
    if length == 1 or count == 0:
        return groups
    products = covariance[:, groups[:, None], groups[None]].sum(3)
    power = np.einsum("nii->ni", products).real
    products = products / np.sqrt(power[:, :, None] * power[:, None] + 1e-20)
    products = (products * (1 - np.eye(count, dtype=np.float32))).reshape(len(products), -1)
    step = products[:, (np.abs(products) ** 2).mean(0).argmax()]
    products = products - products.mean(0)
    follows = np.zeros(0)
    for _ in range(3):  # All the pairs found give a cleaner step than the first one.
        follows = (step.conj() @ products).real
        step = products[:, np.argsort(follows)[count // length - count :]].mean(1)

    chains = {group: [group] for group in range(count)}  # by their first group
    for link in np.argsort(-follows):
        if len(chains) == count // length:
            break
        source, target = divmod(int(link), count)
        chain = next((chain for chain in chains.values() if chain[-1] == source), [target])
        if chain[0] != target and len(chain) + len(chains.get(target, [0] * length)) <= length:
            chain += chains.pop(target)
    if len(chains) != count // length:
        return groups[:0]
    return np.asarray(groups[list(chains.values())].reshape(len(chains), -1))
