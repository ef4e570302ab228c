"""The lazy records depend on how Flower's `Array` and `ArrayRecord` work inside."""

import dataclasses
import gc

import numpy as np
import pytest

# isort: split
import nwdaf_ml.flower  # noqa: F401

# isort: split
from flwr.app import Array

from nwdaf_ml.aggregation.records import LazyArray, LazyTensors

WEIGHTS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.ones(3)}


def test_a_lazy_array_has_every_field_of_flowers_own():
    lazy, eager = LazyArray(WEIGHTS["w"], lambda: WEIGHTS["w"]), Array(WEIGHTS["w"])
    assert dataclasses.asdict(lazy) == dataclasses.asdict(eager)
    lazy.data = Array(-WEIGHTS["w"]).data
    assert (lazy.numpy() == -WEIGHTS["w"]).all()


def test_a_record_is_loaded_at_the_first_read_and_never_serialised(monkeypatch):
    loads = []

    def load():
        loads.append(WEIGHTS)
        return WEIGHTS

    monkeypatch.setattr(gc, "collect", lambda: pytest.fail("Flower ran a garbage collection"))
    record = LazyTensors(load, WEIGHTS, copy=False).record(WEIGHTS)
    assert not loads
    w, b = record.to_numpy_ndarrays(keep_input=False)
    assert w is WEIGHTS["w"] and b is WEIGHTS["b"]
    assert len(loads) == 1 and not record
