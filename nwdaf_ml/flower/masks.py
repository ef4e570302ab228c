"""The masks of SecAgg+, drawn from all of their seed.

Flower 1.42 folds a seed to 32 bits for a Mersenne Twister. A server could try every such seed.
"""

import sys
from math import prod

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray


def masks(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> list[NDArray[np.int64]]:
    """Uniform below `modulus`, which is a power of two up to 2**32."""
    stream = blake3(seed, derive_key_context="nwdaf-fl SecAgg+ mask")
    ends = np.cumsum([prod(shape) for shape in shapes])
    values = np.frombuffer(stream.digest(4 * int(ends[-1])), "<u4").astype(np.int64)
    values &= modulus - 1
    parts = np.split(values, ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def use_whole_seeds(side: object) -> None:
    """Have Flower's client mod or its workflow draw their masks here."""
    names = vars(sys.modules[side.__module__])
    if "pseudo_rand_gen" not in names:
        raise ImportError(f"{side.__module__} no longer draws its masks with pseudo_rand_gen")
    names["pseudo_rand_gen"] = masks
