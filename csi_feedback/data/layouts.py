"""What the axes of a user's array mean."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csi_feedback.geometry import MAX_RANK, PORTS, SUBBANDS
from csi_feedback.samples import unit_norm
from nwdaf_ml.errors import InputError

COST2100 = "cost2100"
NAMED_LAYOUTS = {
    "eigenvectors": "samples, subbands, ports",
    "flat": "samples, subbands=12, ports=32, complex",
    COST2100: "samples, complex, ports=32, subcarriers=32",
    "deepmimo": "samples, rx, ports, subcarriers",
    "sionna": "samples, samples, rx, samples, ports, symbols, subcarriers",
}
# The axes that `arrange` merges into each of its own, slowest first.
_GROUPS = (
    ("samples", "slots"),
    ("layers", "rx", "symbols"),
    ("subbands", "subcarriers"),
    ("ports", "polarizations", "columns", "rows"),
    ("complex",),
)
_AXES = [axis for group in _GROUPS for axis in group]
_SYNONYMS = {"tx": "ports", "users": "samples", "polarisations": "polarizations"}
_GUESSES = (
    "samples, subbands, ports",
    "samples, ports, subbands",
    "samples, layers, subbands, ports",
    "samples, subbands, layers, ports",
    "samples, subbands, ports, layers",
    "samples, rx, subbands, ports",
    NAMED_LAYOUTS["deepmimo"],
    NAMED_LAYOUTS["sionna"],
)
_PLAUSIBLE = {
    "subbands": SUBBANDS,
    "ports": PORTS,
    "layers": range(1, MAX_RANK + 1),
    "rx": range(1, 17),
    "subcarriers": range(SUBBANDS.start, 2**31),
    "complex": range(2, 3),
}
_SAMPLES_INSPECTED = 32


def parse_layout(layout: str) -> list[tuple[str, int | None]]:
    """Each axis with its length, where one is given."""
    text = NAMED_LAYOUTS.get(layout.strip().lower(), layout.lower())
    axes = []
    for name, length in re.findall(r"([^\s,=\[\]()]+)(?:\s*=\s*([1-9]\d*))?", text):
        if _SYNONYMS.get(name, name) not in _AXES:
            raise InputError(
                f"`layout` has the unknown word {name!r}: give one of {', '.join(NAMED_LAYOUTS)}, "
                f"or a list of axes from {', '.join(_AXES)}"
            )
        axes.append((_SYNONYMS.get(name, name), int(length) if length else None))
    names = [name for name, _ in axes]
    if "layers" in names and is_raw_channel(names):
        raise InputError("`layout` mixes eigenvectors (layers) with raw channels")
    return axes


def is_raw_channel(axes: list[str]) -> bool:
    return bool({"rx", "symbols", "subcarriers"} & set(axes))


def name_axes(array: NDArray[Any], layout: str) -> tuple[NDArray[Any], list[str]]:
    """Reshape an array to one axis per name. Surplus names split its last axis."""
    axes = parse_layout(layout)
    names = [name for name, _ in axes]
    if array.dtype.kind != "c" and "complex" not in names and array.shape[len(axes) :] == (2,):
        axes, names = [*axes, ("complex", 2)], [*names, "complex"]
    if (array.dtype.kind == "c") == ("complex" in names):
        kind = "complex, so it has no" if array.dtype.kind == "c" else "real, so it needs a"
        raise InputError(f"the array is {kind} `complex` axis in its `layout`")
    lengths = [2 if name in ("complex", "polarizations") else length for name, length in axes]
    kept = array.ndim - 1
    rest = [length or -1 for length in lengths[kept:]]
    misfit = InputError(f"shape {array.shape} does not fit `layout` {layout!r}")
    try:
        array = array.reshape(*array.shape[:kept], *rest)
    except ValueError as error:
        raise misfit from error
    if not rest or any(n not in (None, m) for n, m in zip(lengths, array.shape, strict=True)):
        raise misfit
    return array, names


def arrange(array: NDArray[Any], axes: list[str]) -> NDArray[Any]:
    """Return complex (samples, layers or receive antennas, frequencies, ports)."""
    order = sorted(range(len(axes)), key=lambda at: _AXES.index(axes[at]))
    sizes = dict(enumerate(array.shape))
    shape = [math.prod(sizes[at] for at in order if axes[at] in group) for group in _GROUPS]
    merged = array.transpose(order).reshape(shape)
    return merged[..., 0] + 1j * merged[..., 1] if "complex" in axes else merged[..., 0]


def guess_layout(array: NDArray[Any], name: str) -> str:
    """The one layout that fits. Where none or several do, the user must say."""
    head = np.nan_to_num(array[:_SAMPLES_INSPECTED])
    real = array.dtype.kind != "c"
    cost2100_shaped = real and array.shape[1:] in ((2048,), (2, 32, 32))
    if cost2100_shaped and (name == "HT" or abs(np.median(head) - 0.5) < 0.02):
        return COST2100
    if real and array.shape[1:] == (768,):
        norms = np.linalg.norm(head.reshape(-1, 12, 64).astype(float), axis=-1)
        if np.allclose(norms, norms[:, :1], rtol=0.02, atol=0):
            return "flat"
    guesses = list(_GUESSES)
    if real:
        guesses = [f"{guess}, complex" for guess in _GUESSES] + [
            guess.replace("samples,", "samples, complex,", 1) for guess in _GUESSES
        ]
    fitting = [guess for guess in guesses if _fits(array.shape, guess)]
    if fitting[:1] == [_GUESSES[0]]:
        return _GUESSES[0]
    layered = [guess for guess in fitting if "layers" in guess and _has_layers(head, guess)]
    if len(layered or fitting) == 1:
        return (layered or fitting)[0]
    if fitting:
        choices = " or ".join(f"'{guess}'" for guess in fitting)
        raise InputError(f"shape {array.shape} is ambiguous: set `layout` to {choices}")
    raise InputError(
        f"{'real' if real else 'complex'} shape {array.shape} is not (samples, "
        f"{SUBBANDS[0]} to {SUBBANDS[-1]} subbands, {PORTS[0]} to {PORTS[-1]} ports) of complex "
        f"values: set `layout` to one of {', '.join(NAMED_LAYOUTS)}, or to its axes, such as "
        "'samples, subbands=13, ports=32, complex'"
    )


def _fits(shape: tuple[int, ...], layout: str) -> bool:
    names = layout.split(", ")
    return len(names) == len(shape) and all(
        length in _PLAUSIBLE.get(name, [length]) for name, length in zip(names, shape, strict=True)
    )


def _has_layers(head: NDArray[Any], layout: str) -> bool:
    """Eigenvectors are orthogonal, which the channels of receive antennas are not."""
    vectors = unit_norm(arrange(*name_axes(head, layout))).swapaxes(1, 2)
    overlap = np.abs(vectors @ vectors.conj().mT) - np.eye(vectors.shape[2])
    return bool(np.abs(overlap).max() < 0.02)
