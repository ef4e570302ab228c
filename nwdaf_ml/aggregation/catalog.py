"""Builds the strategy that the settings name."""

import inspect
from importlib.metadata import entry_points
from typing import Any, cast

from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy
from pydantic import ConfigDict, TypeAdapter, ValidationError

from nwdaf_ml.errors import InputError, suggestion
from nwdaf_ml.registry import class_in_file, installed
from nwdaf_ml.strategy_settings import StrategySpec

FLOWER_STRATEGIES = (
    "FedAvg",
    "FedAvgM",
    "FedProx",
    "FedAdam",
    "FedYogi",
    "FedAdagrad",
    "FedMedian",
    "FedTrimmedAvg",
    "Krum",
    "MultiKrum",
    "Bulyan",
    "QFedAvg",
)
_GROUP = "nwdaf_fl.strategies"


def build_strategy(spec: StrategySpec) -> Strategy:
    strategy_type = _strategy_type(spec)
    name = strategy_type.__name__
    parameters = inspect.signature(strategy_type).parameters
    open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    arguments = spec.arguments
    for key, value in arguments.items():
        if key in parameters:
            arguments[key] = _typed(value, parameters[key].annotation, f"{name}'s {key}")
        elif not open_ended:
            raise InputError(f"{name} has no argument {key!r}{suggestion(key, parameters)}")
    try:
        strategy = strategy_type(**arguments)
    except Exception as error:
        raise InputError(f"strategy {name}: {error}") from error
    if isinstance(strategy, flower.FedAvg) and not 0 < strategy.fraction_train <= 1:
        raise InputError(f"{name}'s fraction_train must be above 0 and at most 1")
    return strategy


def _strategy_type(spec: StrategySpec) -> type[Strategy]:
    if spec.file is not None:
        return class_in_file(spec.file, Strategy, spec.class_name)  # type: ignore[type-abstract]
    if spec.class_name is not None:
        raise InputError("a strategy's `class` needs its `file`; Flower's own go by `name`")
    if spec.name in FLOWER_STRATEGIES:
        return cast(type[Strategy], getattr(flower, spec.name))
    others = sorted(entry_points(group=_GROUP).names)
    if spec.name not in others:
        known = [*FLOWER_STRATEGIES, *others]
        raise InputError(f"unknown strategy {spec.name!r}{suggestion(spec.name, known)}")
    return cast(type[Strategy], installed(_GROUP, spec.name, "strategy"))


def _typed(value: Any, annotation: Any, what: str) -> Any:
    """Check a scalar now, since Flower would fail mid-run. YAML reads 1e-3 as text."""
    for scalar in (bool, int, float, str):
        if annotation in (scalar, scalar.__name__):
            try:
                config = ConfigDict(allow_inf_nan=False)
                return TypeAdapter(scalar, config=config).validate_python(value)
            except ValidationError as error:
                raise InputError(f"{what} is {value!r}: {error.errors()[0]['msg']}") from error
    return value
