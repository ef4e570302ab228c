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
# `arrange` merges each group into one axis. The first name in a group varies slowest.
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
SAMPLES_INSPECTED = 32
# The CSI-RS port counts of NR, with the 48 and 64 of Rel-19.
_USUAL_PORTS = (4, 8, 12, 16, 24, 32, 48, 64)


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
    mismatch = InputError(f"shape {array.shape} does not fit `layout` {layout!r}")
    try:
        array = array.reshape(*array.shape[:kept], *rest)
    except ValueError as error:
        raise mismatch from error
    if not rest or any(n not in (None, m) for n, m in zip(lengths, array.shape, strict=True)):
        raise mismatch
    return array, names


def arrange(array: NDArray[Any], axes: list[str]) -> NDArray[Any]:
    """Return complex (samples, layers or receive antennas, frequencies, ports)."""
    order = sorted(range(len(axes)), key=lambda at: _AXES.index(axes[at]))
    sizes = dict(enumerate(array.shape))
    shape = [math.prod(sizes[at] for at in order if axes[at] in group) for group in _GROUPS]
    merged = array.transpose(order).reshape(shape)
    return merged[..., 0] + 1j * merged[..., 1] if "complex" in axes else merged[..., 0]


def guess_layout(array: NDArray[Any], name: str) -> str:
    """Return the only layout that fits the array. If none or several do, ask for `layout`."""
    head = np.nan_to_num(array[:SAMPLES_INSPECTED])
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
    evident = [guess for guess in fitting if _has_eigenvectors(head, guess)]
    if len(evident) == 1:
        return evident[0]
    if len(fitting) == 1 and not _could_be_swapped(array.shape, fitting[0]):
        return fitting[0]
    if fitting:
        raise InputError(_ambiguity_message(array.shape, evident or fitting))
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


def _sizes(shape: tuple[int, ...], layout: str) -> tuple[int, int]:
    """The numbers of frequencies and of ports that a shape has under a layout."""
    lengths = dict(zip(layout.split(", "), shape, strict=True))
    return lengths.get("subbands") or lengths["subcarriers"], lengths["ports"]


def _could_be_swapped(shape: tuple[int, ...], layout: str) -> bool:
    """Whether the frequency axis and the port axis could be the other way round."""
    frequencies, ports = _sizes(shape, layout)
    if "symbols" in layout:  # Only Sionna writes so many axes.
        return False
    if ports not in _USUAL_PORTS:
        return True
    is_deepmimo = "subcarriers" in layout and frequencies >= PORTS[0]
    return frequencies in _USUAL_PORTS and not is_deepmimo


def _has_eigenvectors(head: NDArray[Any], layout: str) -> bool:
    """Whether the data looks like eigenvectors: orthogonal layers, or one with equal norms."""
    if is_raw_channel(layout.split(", ")):
        return False
    vectors = arrange(*name_axes(head, layout)).swapaxes(1, 2)
    if vectors.shape[2] > 1:
        units = unit_norm(vectors)
        overlap = np.abs(units @ units.conj().mT) - np.eye(vectors.shape[2])
        return bool(np.abs(overlap).max() < 0.02)
    if not _could_be_swapped(head.shape, layout):
        return True
    scaled = np.abs(vectors) / (np.abs(vectors).max() or 1)
    norms = np.linalg.norm(scaled, axis=-1)
    return bool(np.allclose(norms[norms > 0], norms.max(), rtol=0.02, atol=0))


def _ambiguity_message(shape: tuple[int, ...], layouts: list[str]) -> str:
    """An error message that lists the possible layouts, each with the ports that it implies."""
    frequencies, ports = _sizes(shape, layouts[0])
    too_few = (
        f"{frequencies} ports and {ports} subcarriers, but {PORTS[0]} to {PORTS[-1]} ports are "
        "supported"
    )
    has_few_ports = frequencies in _USUAL_PORTS and frequencies not in PORTS
    if has_few_ports and ports not in _USUAL_PORTS:
        return f"shape {shape} looks like {too_few}; if it is not, name its axes in `layout`"
    choices = [f"'{layout}' for {_sizes(shape, layout)[1]} ports" for layout in layouts]
    if frequencies in PORTS and all(_sizes(shape, each)[1] != frequencies for each in layouts):
        swaps = {
            "subbands": "ports",
            "subcarriers": "ports",
            "ports": "subcarriers",
            "layers": "rx",
        }
        swapped = ", ".join(swaps.get(name, name) for name in layouts[0].split(", "))
        choices.append(f"'{swapped}' for {frequencies} ports")
    message = f"shape {shape} is ambiguous: set `layout` to {' or '.join(choices)}"
    return f"{message}; it may also be {too_few}" if has_few_ports else message
