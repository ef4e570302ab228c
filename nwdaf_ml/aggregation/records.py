"""Flower's array records over our arrays, without serialising them."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.common.constant import SType
from numpy.typing import NDArray

from nwdaf_ml.model import Arrays


class LazyArray(Array):
    """An array that is fetched when a strategy reads it."""

    def __init__(self, like: NDArray[Any], fetch: Callable[[], NDArray[Any]]) -> None:
        self.__dict__.update(dtype=like.dtype.name, shape=like.shape, stype=SType.NUMPY)
        self._fetch = fetch

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        return Array(self._fetch()).data

    def numpy(self) -> NDArray[Any]:
        # A strategy may have assigned new bytes.
        return super().numpy() if "data" in self.__dict__ else self._fetch()


class _Record(ArrayRecord):
    def to_numpy_ndarrays(self, *, keep_input: bool = True) -> list[NDArray[Any]]:
        # Flower would run a full garbage collection for each client: slow with torch loaded.
        arrays = super().to_numpy_ndarrays()
        if not keep_input:
            self.clear()
        return arrays


class LazyTensors:
    """Loads a model at the first read, and lets go of each tensor once it has been read.

    So a strategy that goes through the replies one by one has one of them in memory.
    """

    def __init__(self, load: Callable[[], Arrays], like: Arrays, *, copy: bool) -> None:
        self._load, self._like, self._copy = load, like, copy
        self._unread: Arrays = {}

    def record(self, names: Iterable[str]) -> ArrayRecord:
        # The constructor would serialise every array.
        record = _Record()
        for name in names:
            record[name] = LazyArray(self._like[name], partial(self._take, name))
        return record

    def _take(self, name: str) -> NDArray[Any]:
        if name not in self._unread:
            self._unread = dict(self._load())
        return np.array(self._unread.pop(name), copy=self._copy or None)
