"""Tells samples that were copied from samples that are equal by chance."""

import math
from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.model import Arrays

Digests = NDArray[np.uint64]
"""One for each sample. They could confirm a guess of the data, so they are never sent."""

_BLOCK_VALUES = 2**20


def sample_digests(arrays: Arrays, names: Iterable[str]) -> Digests:
    """A random linear hash of each sample's values in the named arrays."""
    digests = np.zeros(len(next(iter(arrays.values()))), np.uint64)
    for name in names:
        array = arrays[name]
        step = max(1, _BLOCK_VALUES // max(1, array[:1].size))
        for start in range(0, len(array), step):
            words = _words(array[start : start + step])
            random = np.random.default_rng(crc32(name.encode()))
            factors = random.integers(2**64, size=words.shape[1], dtype=np.uint64)
            digests[start : start + step] += words @ factors
    return digests


def text_digests(texts: Iterable[object]) -> NDArray[np.uint32]:
    return np.array([crc32(str(text).encode(errors="replace")) for text in texts], np.uint32)


def share_more_than_by_chance(training: Digests, test: Digests) -> bool:
    """It counts the values that occur once on each side, since common ones prove nothing.

    Both bounds hold for independent samples of any two distributions.
    """
    values, places = np.unique(np.concatenate([training, test]), return_inverse=True)
    in_training = np.bincount(places[: len(training)], minlength=len(values))
    in_test = np.bincount(places[len(training) :], minlength=len(values))
    shared = np.count_nonzero((in_training == 1) & (in_test == 1))
    # Two equal samples fall on the same side at least as often as on different sides.
    same_side = np.count_nonzero(in_training + in_test == 2) - shared
    if shared - same_side > 3.5 * math.sqrt(shared + 4 * same_side):
        return True
    # A given value occurs exactly once in the training data with a probability of at most 1/e.
    single = np.count_nonzero(in_test == 1)
    return bool(shared > single / math.e + 3 * math.sqrt(single))


def is_extract(training: Digests, test: Digests) -> bool:
    """Whether most test samples are training samples, though those hardly repeat each other.

    This finds a test set that is too small for `share_more_than_by_chance`.
    """
    values, counts = np.unique(training, return_counts=True)
    found = np.isin(np.unique(test), values)
    # A new sample equals a known one about as often as known ones repeat (Good-Turing).
    # The 10 allows for repeats that a small set lacks by luck.
    chance = (int(counts[counts > 1].sum()) + 10) / max(1, len(training))
    # With k of at most 2k samples found, (4 * chance) ** k bounds the probability.
    shared = int(found.sum())
    return 2 * shared >= len(found) and min(1.0, 4 * chance) ** shared < 1e-4


def _words(block: NDArray[Any]) -> NDArray[np.uint32]:
    """Numbers count in single precision, so that the type they were saved in does not matter."""
    values = block.reshape(len(block), -1)
    if values.dtype.kind not in "biufc":
        return text_digests(values.ravel()).reshape(values.shape)
    single = np.complex64 if values.dtype.kind == "c" else np.float32
    # Adding zero makes -0.0 equal to 0.0.
    return (np.ascontiguousarray(values, single) + 0).view(np.uint32)
