"""Measures a YAML document before it is built, since aliases can make a short file endless."""

from typing import Any, NamedTuple

MAX_VALUES = 1_000_000
MAX_CHARACTERS = 20_000_000
MAX_NESTING = 32

_MERGE_KEY = "tag:yaml.org,2002:merge"
_INTEGER = "tag:yaml.org,2002:int"
_MAX_DIGITS = 100


class _Size(NamedTuple):
    values: int
    characters: int
    levels: int


def check_expanded_size(root: Any) -> None:
    """Raise ValueError past a limit. `root` is a composed node of PyYAML or ruamel.yaml."""
    try:
        _measure(root, {})
    except RecursionError:
        raise _too_deep() from None


def _measure(node: Any, known: dict[int, _Size]) -> _Size:
    """An alias is the same node again, so each is measured once."""
    if id(node) not in known:
        size = _of_scalar(node) if node.id == "scalar" else _of_collection(node, known)
        if size.levels > MAX_NESTING:
            raise _too_deep()
        if size.values > MAX_VALUES or size.characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES} values or {MAX_CHARACTERS} characters"
            raise ValueError(f"with its aliases written out, it exceeds the limit of {limits}")
        known[id(node)] = size
    return known[id(node)]


def _of_scalar(node: Any) -> _Size:
    # Python refuses to read or print a very long integer, with an error that names no place.
    if node.tag == _INTEGER and len(node.value) > _MAX_DIGITS:
        raise ValueError(f"the integer in line {node.start_mark.line + 1} exceeds 64 bits")
    return _Size(1, len(node.value), 0)


def _of_collection(node: Any, known: dict[int, _Size]) -> _Size:
    parts = []
    if node.id == "sequence":
        parts = [_measure(item, known) for item in node.value]
    else:
        for key, value in node.value:
            size = _measure(value, known)
            if key.tag == _MERGE_KEY:
                # Merged keys join this mapping, and are no deeper than its own.
                size = size._replace(levels=size.levels - (2 if value.id == "sequence" else 1))
            parts += [_measure(key, known), size]
    return _Size(
        1 + sum(part.values for part in parts),
        sum(part.characters for part in parts),
        1 + max((part.levels for part in parts), default=0),
    )


def _too_deep() -> ValueError:
    return ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
