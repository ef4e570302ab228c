"""Divides one file among the clients, with a test share held out for the consumer."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from nwdaf_ml.errors import InputError
from nwdaf_ml.seeds import derive_seed

Rows = NDArray[np.intp]

TARGET_NAMES = ("target", "label", "y")
"""What a task may call the array that it predicts."""

_HELD_OUT = -1
_LEAST_ROWS = 2  # One to train on and one to validate on.
_QUANTILE_CLASSES = 10


class Partition(BaseModel):
    """How to divide a file. These are the keys of a scenario's `partition`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    method: Literal["even", "column", "dirichlet"] = Field(
        "even",
        description="At random, by the values of `column`, or with skewed labels. Without this "
        "key, `alpha` implies `dirichlet`, and `column` alone implies `column`.",
    )
    column: str | None = Field(
        None,
        description="The CSV column, or the task's array, to divide by. For `dirichlet` it "
        "defaults to the target.",
    )
    alpha: float = Field(
        0.5,
        gt=0,
        description="Dirichlet's concentration: 0.1 is very skewed, and 100 is nearly even.",
    )
    test_share: float = Field(
        0.2,
        ge=0,
        lt=1,
        description="The share that only the consumer gets. It monitors on a fifth of it, and "
        "tests on the rest.",
    )

    @model_validator(mode="before")
    @classmethod
    def _method_follows_from_its_keys(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and "method" not in keys:
            if "alpha" in keys:
                return keys | {"method": "dirichlet"}
            if keys.get("column") is not None:
                return keys | {"method": "column"}
        return keys

    @model_validator(mode="after")
    def _column_suits_method(self) -> Self:
        if self.method == "column" and self.column is None:
            raise ValueError("method `column` needs the key `column`")
        if self.method == "even" and self.column is not None:
            raise ValueError("method `even` takes no `column`")
        return self


class Share(BaseModel):
    """One NF's part of a partition."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    partition: Partition
    clients: int = Field(ge=1, description="How many clients divide the file.")
    index: int | None = Field(
        None, ge=0, description="This client's place, from 0. The consumer has none."
    )

    @model_validator(mode="after")
    def _index_is_a_client(self) -> Self:
        if self.index is not None and self.index >= self.clients:
            raise ValueError(f"index {self.index} is not one of {self.clients} clients")
        return self

    def rows(
        self,
        columns: Mapping[str, NDArray[Any]],
        seed: int,
        *,
        in_time_order: bool = False,
        series: str | None = None,
    ) -> Rows:
        """Return this NF's row numbers, ascending. Every NF computes the same division."""
        return self.own_rows(self.owners(columns, seed, in_time_order=in_time_order, series=series))

    def own_rows(self, owners: Rows) -> Rows:
        return np.flatnonzero(owners == (_HELD_OUT if self.index is None else self.index))

    def owners(
        self,
        columns: Mapping[str, NDArray[Any]],
        seed: int,
        *,
        in_time_order: bool = False,
        series: str | None = None,
    ) -> Rows:
        """Return the owner of each row. It does not depend on `index`."""
        method, count = self.partition.method, len(next(iter(columns.values())))
        random = np.random.default_rng(derive_seed(seed, "partition"))
        keys = None
        if method == "column" or (method == "dirichlet" and not in_time_order):
            keys = self._keys(columns)
        if not in_time_order:
            runs = [random.permutation(count)]
        elif series is not None:
            runs = groups_of(columns[series])
        else:
            runs = [np.arange(count)] if keys is None else groups_of(keys)
        runs = [run[: len(run) - round(self.partition.test_share * len(run))] for run in runs]
        pool = np.concatenate(runs)
        if len(pool) < _LEAST_ROWS * self.clients:
            raise InputError(
                f"{len(pool)} rows beside the test share are too few for {self.clients} clients"
            )
        owners = np.full(count, _HELD_OUT)
        if keys is None:
            weights = np.ones(self.clients) if method == "even" else self._draw(random)
            for run in runs:
                owners[run] = _blocks(len(run), weights)
        elif method == "column":
            owners[pool] = self._by_value(keys)[pool]
        else:
            owners[pool] = self._skewed(keys[pool], random)
        return owners

    def _keys(self, columns: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        wanted = TARGET_NAMES if self.partition.column is None else (self.partition.column,)
        usable = {name: array for name, array in columns.items() if array.size == len(array)}
        for name in wanted:
            if name in usable:
                return usable[name].reshape(-1)
        raise InputError(
            f"the data has no column {wanted[0]!r} to partition by; "
            f"it has {', '.join(usable) or 'none with one value a row'}"
        )

    def _draw(self, random: np.random.Generator) -> NDArray[np.float64]:
        return random.dirichlet(np.full(self.clients, self.partition.alpha))

    def _by_value(self, keys: NDArray[Any]) -> Rows:
        """Assign the values in sorted order, so that each stays with one client."""
        values, ranks = np.unique(keys, return_inverse=True)
        if len(values) < self.clients:
            raise InputError(
                f"column {self.partition.column!r} has {len(values)} different value(s): "
                f"too few for {self.clients} clients"
            )
        return ranks % self.clients

    def _skewed(self, keys: NDArray[Any], random: np.random.Generator) -> Rows:
        """Divide each class by its own Dirichlet draw. A continuous key is cut into deciles."""
        if keys.dtype.kind == "f" and len(np.unique(keys)) > _QUANTILE_CLASSES:
            edges = np.quantile(keys, np.arange(1, _QUANTILE_CLASSES) / _QUANTILE_CLASSES)
            keys = np.searchsorted(edges, keys)
        owners = np.empty(len(keys), np.intp)
        for rows in groups_of(keys):
            owners[rows] = _blocks(len(rows), self._draw(random))
        # A small alpha leaves some clients without rows: the largest gives them theirs.
        sizes = np.bincount(owners, minlength=self.clients)
        for client in np.repeat(np.arange(self.clients), np.maximum(_LEAST_ROWS - sizes, 0)):
            donor = sizes.argmax()
            owners[np.argmax(owners == donor)] = client
            sizes[donor] -= 1
        return owners


def groups_of(keys: NDArray[Any]) -> list[Rows]:
    """The row numbers of each distinct key, ascending."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)


def _blocks(count: int, weights: NDArray[np.float64]) -> Rows:
    """The owner of each of `count` rows, in consecutive blocks sized by `weights`."""
    ends = np.rint(np.cumsum(weights) / weights.sum() * count)
    return np.searchsorted(ends, np.arange(count), side="right")
