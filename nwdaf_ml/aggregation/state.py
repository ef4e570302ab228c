"""A strategy's attributes as a safetensors file, so that a restarted server continues."""

import logging
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp.strategy import FedAvgM, QFedAvg, Strategy
from flwr.serverapp.strategy.fedopt import FedOpt

from nwdaf_ml.model import Arrays, decode_arrays, decode_header, encode_arrays

SERVER_OPTIMISERS = (FedOpt, FedAvgM, QFedAvg)
"""They step from their `current_arrays`, which `configure_train` sets each round."""

_SCALARS = (bool, int, float, str, type(None))
_SEQUENCES = (list, tuple, set, frozenset)
_MAPPINGS = (ArrayRecord, ConfigRecord, MetricRecord, dict)

logger = logging.getLogger(__name__)


class _UnstorableError(TypeError):
    pass


def layers(strategy: Strategy) -> list[Strategy]:
    """A strategy and those that it wraps."""
    inner = [value for value in vars(strategy).values() if isinstance(value, Strategy)]
    return [strategy, *(layer for each in inner for layer in layers(each))]


class StateKeeper:
    """Stores what a strategy has changed since it was built. Its settings stay the user's."""

    def __init__(self, strategy: Strategy) -> None:
        self._layers = [(layer, dict(vars(layer))) for layer in layers(strategy)]
        self._warned: set[str] = set()

    def save(self) -> bytes:
        arrays: Arrays = {}
        stored = [self._attributes(layer, initial, arrays) for layer, initial in self._layers]
        return encode_arrays(arrays, {"layers": stored})

    def restore(self, content: bytes) -> None:
        arrays, stored = decode_arrays(content), decode_header(content)["layers"]
        for (layer, _), attributes in zip(self._layers, stored, strict=False):
            for name, packed in attributes.items():
                value, present = _unpack(packed, arrays), getattr(layer, name, None)
                if isinstance(present, dict) and isinstance(value, dict):
                    present.clear()  # In place, so that a defaultdict stays one.
                    present.update(value)
                else:
                    setattr(layer, name, value)

    def _attributes(
        self, layer: Strategy, initial: dict[str, Any], arrays: Arrays
    ) -> dict[str, Any]:
        packed = {}
        for name, value in vars(layer).items():
            is_setting = isinstance(value, _SCALARS) and name in initial and initial[name] is value
            is_model = name == "current_arrays" and isinstance(layer, SERVER_OPTIMISERS)
            if is_setting or is_model or callable(value) or isinstance(value, Strategy):
                continue
            try:
                packed[name] = _pack(value, arrays)
            except _UnstorableError as error:
                if name not in self._warned:
                    self._warned.add(name)
                    logger.warning("A restart loses the strategy's %s: it holds a %s", name, error)
        return packed


def _pack(value: Any, arrays: Arrays) -> Any:
    """Return a JSON scalar or a [kind, content] pair, and move the arrays into `arrays`."""
    if isinstance(value, Array):
        return ["Array", _pack(value.numpy(), arrays)]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        key = str(len(arrays))
        arrays[key] = np.asarray(value)
        return ["ndarray" if isinstance(value, np.ndarray) else "scalar", key]
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return ["Generator", value.bit_generator.state]
    for kind in (*_SEQUENCES, *_MAPPINGS):
        if isinstance(value, kind):
            items: Any = value
            entries = items.items() if kind in _MAPPINGS else items
            return [kind.__name__, [_pack(entry, arrays) for entry in entries]]
    raise _UnstorableError(type(value).__name__)


def _unpack(packed: Any, arrays: Arrays) -> Any:
    match packed:
        case ["ndarray", key]:
            return np.array(arrays[key])
        case ["scalar", key]:
            return arrays[key][()]
        case ["Array", content]:
            return Array(_unpack(content, arrays))
        case ["Generator", state]:
            generator = np.random.default_rng()
            generator.bit_generator.state = state
            return generator
        case [name, entries]:
            kind: Any = next(each for each in (*_SEQUENCES, *_MAPPINGS) if each.__name__ == name)
            items = [_unpack(entry, arrays) for entry in entries]
            return kind(dict(items) if kind in _MAPPINGS else items)
    return packed
