"""Signed 16-bit levels, mostly 0 or ±1, in a zlib stream.

Huffman codes spend at least one bit on a symbol. So the levels are first split into bitmaps, in
which one symbol stands for eight of them.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nwdaf_ml.errors import InputError

Levels = NDArray[np.int16]

MAX_BYTES_PER_LEVEL = 3
_GROUP = 1 << 20


def level_sections(levels: Levels) -> Iterator[NDArray[Any]]:
    """Per group: which are not 0, their signs, which of those exceed 1, and by how much."""
    for start in range(0, len(levels), _GROUP):
        group = levels[start : start + _GROUP]
        present = group != 0
        values = group.compress(present)
        sizes = np.abs(values)
        large = sizes > 1
        excess = sizes.compress(large) - 2
        wide = bool(excess.max(initial=0) > 255)
        yield np.packbits(present)
        yield np.packbits(values < 0)
        yield np.packbits(np.append(large, wide))
        yield excess.astype(np.uint8)
        if wide:
            yield (excess >> 8).astype(np.uint8)


def deflate(sections: Iterable[NDArray[Any]]) -> bytes:
    # Searching for repeated strings would find none, at several times the cost.
    stream = zlib.compressobj(memLevel=7, strategy=zlib.Z_RLE)
    parts = []
    for section in sections:
        # Ending the block gives each section a Huffman code of its own.
        parts += [stream.compress(section.tobytes()), stream.flush(zlib.Z_BLOCK)]
    return b"".join([*parts, stream.flush()])


class SectionReader:
    """Reads what `deflate` wrote, and never inflates more than `limit` bytes."""

    def __init__(self, content: bytes | memoryview, limit: int) -> None:
        stream = zlib.decompressobj()
        try:
            self._rest = memoryview(stream.decompress(content, limit + 1))
        except zlib.error as error:
            raise InputError(f"the compressed change is damaged ({error})") from error
        if not stream.eof or stream.unused_data:
            raise InputError("the compressed change is cut short, or too long for this model")

    def array(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        size = count * np.dtype(dtype).itemsize
        if size > len(self._rest):
            raise InputError("the compressed change is too short for this model")
        section, self._rest = self._rest[:size], self._rest[size:]
        return np.frombuffer(section, dtype)

    def levels(self, count: int) -> Levels:
        levels = np.zeros(count, np.int16)
        for start in range(0, count, _GROUP):
            group = levels[start : start + _GROUP]
            present = np.flatnonzero(self._bits(len(group)))
            negative, flags = self._bits(len(present)), self._bits(len(present) + 1)
            large = np.flatnonzero(flags[:-1])
            excess = self.array(len(large), np.uint8).astype(np.int16)
            if flags[-1]:
                excess |= self.array(len(large), np.uint8).astype(np.int16) << 8
            sizes = np.ones(len(present), np.int16)
            sizes[large] = excess + 2
            group[present] = sizes * (1 - 2 * negative.view(np.int8))
        return levels

    def finish(self) -> None:
        if len(self._rest):
            raise InputError("the compressed change is too long for this model")

    def _bits(self, count: int) -> NDArray[np.bool_]:
        return np.unpackbits(self.array(-(-count // 8), np.uint8), count=count).view(np.bool_)
