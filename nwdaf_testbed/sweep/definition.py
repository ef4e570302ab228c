"""The keys of a sweep file, and reading one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt

from nwdaf_ml.errors import InputError
from nwdaf_sbi.settings import Settings
from nwdaf_testbed.config_file import read_mapping, validated

MAX_RUNS = 10_000
DEMO = "demo"
_SEED_LIMIT = f"there must be 1 to {MAX_RUNS} seeds"

Changes = dict[str, Any]
"""Dotted keys of a scenario, each with its value."""
Axis = list[Any] | dict[Any, Changes | None]


def _seeds(given: Any) -> Any:
    """A count, or text such as `4-6` or `1,4,9`, as a list."""
    if given == []:
        raise ValueError(_SEED_LIMIT)
    if type(given) not in (int, str):
        return given
    text = str(given).strip()
    parts = [f"1-{text}"] if text.isdecimal() else text.strip("[]").split(",")
    seeds: list[int] = []
    for part in parts:
        if not (match := re.fullmatch(r" *(\d{1,18})(?: *- *(\d{1,18}))? *", part)):
            raise ValueError("write a count such as 5, a range such as 4-6, or a list")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if not 0 < len(span) <= MAX_RUNS - len(seeds):
            raise ValueError(_SEED_LIMIT)
        seeds += span
    return seeds


def _axis(given: Any) -> Any:
    is_named = isinstance(given, dict) and all(isinstance(v, dict | None) for v in given.values())
    if not (given and (isinstance(given, list) or is_named)):
        raise ValueError(
            "give a dotted key a list of values, as in `server.compression: [none, sparse]`, "
            "or give names their changes, as in `churn: {calm: {}, busy: {events: [...]}}`"
        )
    return given


class Sweep(Settings):
    """A scenario, and the settings and seeds to run it with."""

    scenario: str | dict[str, Any] = Field(description="A scenario's file, its keys, or `demo`.")
    changes: Changes = Field({}, alias="set", description="Dotted keys to change in every run.")
    grid: dict[str, Annotated[Axis, BeforeValidator(_axis)]] = Field(
        {}, description="Dotted keys with their values, or names with their changes."
    )
    seeds: Annotated[
        list[NonNegativeInt] | None,
        BeforeValidator(_seeds, json_schema_input_type=int | str | list[NonNegativeInt] | None),
    ] = Field(None, description="A count, a range such as 4-6, or a list. Default: the scenario's.")
    references: bool = Field(False, description="Also train on pooled data, and each client alone.")

    def scenario_keys(self, base: Path) -> tuple[dict[str, Any], Path]:
        """The scenario as it is written, and the folder that its paths are relative to."""
        if isinstance(self.scenario, dict):
            return self.scenario, base
        if self.scenario == DEMO:
            return read_mapping(Path(__file__).parent.with_name("demo.yaml")), base
        path = base / Path(self.scenario).expanduser()
        return read_mapping(path), path.parent


def load_sweep(
    source: Path | Mapping[str, Any],
    changes: Changes,
    grid: Mapping[str, Any],
    seeds: Any,
    references: bool | None,
) -> tuple[Sweep, Path]:
    """Read a sweep or a scenario and apply the overrides. Also return its paths' base folder."""
    if not isinstance(source, Path):
        content, base = dict(source), Path()
    elif source == Path(DEMO):
        content, base = {"scenario": DEMO}, Path()
    else:
        content, base = read_mapping(source), source.parent
    content = {key: value for key, value in content.items() if value is not None}
    if not content.keys() & {"scenario", "grid", "seeds"}:
        content = {"scenario": content}
    elif "clients" in content:
        raise InputError("in a sweep file, the scenario's keys go under `scenario`")
    written = validated(Sweep, content, base)
    axes = {
        key: _selected_choices(key, written.grid.get(key), values) for key, values in grid.items()
    }
    content |= {"set": written.changes | changes, "grid": written.grid | axes}
    content |= {k: v for k, v in (("seeds", seeds), ("references", references)) if v is not None}
    return validated(Sweep, content, base), base


def _selected_choices(key: str, written: Axis | None, given: Any) -> Any:
    """If the file gives an axis named choices, a list of names selects some of them."""
    if not (isinstance(written, dict) and isinstance(given, list)):
        return given
    if unknown := [name for name in given if name not in list(written)]:
        raise InputError(f"{key} has no {unknown[0]}; choose from {', '.join(map(str, written))}")
    return {name: written[name] for name in given}
