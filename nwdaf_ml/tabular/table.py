"""Reads the columns that a task needs from a CSV file, and names any bad value's place."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.errors import InputError
from nwdaf_ml.tabular.cells import (
    decimal_mark,
    is_missing,
    is_unit,
    label_of,
    looks_numeric,
    number_of,
)
from nwdaf_ml.tabular.csv_rows import Block, CsvRows

LARGEST_NUMBER = 1e20
_TYPING_ROWS = 100


@dataclass(frozen=True)
class Labels:
    """A column of text: each row's place in the sorted `values`, or -1 where it is empty."""

    codes: NDArray[np.intp]
    values: list[str]


@dataclass(frozen=True)
class Table:
    lines: NDArray[np.intp]
    numbers: dict[str, NDArray[np.float64]]
    labels: dict[str, Labels]
    texts: dict[str, list[str]]


def bad_value(line: int, column: str, cell: str, problem: str) -> InputError:
    return InputError(f"row {line}, column {column!r}: {cell.strip()[:60]!r} {problem}")


class TableReader:
    """Look at `names` and `is_numeric`, then `read` once."""

    def __init__(self, rows: CsvRows, decimal: str | None, *, drop_missing: bool) -> None:
        self._rows, self._decimal, self._drop_missing = rows, decimal, drop_missing
        self._blocks = rows.blocks()
        self._first = next(self._blocks)
        self.names = rows.names

    def is_numeric(self, name: str) -> bool:
        """Most of its first values are numbers. The others are then errors, not categories."""
        at = self._rows.position(name)
        cells = (row[at] for row in self._first.rows)
        filled = (cell for cell in cells if not is_missing(cell))
        votes = [looks_numeric(cell) for _, cell in zip(range(_TYPING_ROWS), filled, strict=False)]
        return any(votes) and 2 * sum(votes) >= len(votes)

    def read(self, numbers: Sequence[str], labels: Sequence[str], texts: Sequence[str]) -> Table:
        """Read some columns as numbers, some as labels and some as they stand."""
        at = {name: self._rows.position(name) for name in (*numbers, *labels, *texts)}
        self._skip_units(numbers)
        lines = []
        numeric: dict[str, list[NDArray[np.float64]]] = {name: [] for name in numbers}
        coded: dict[str, list[NDArray[np.intp]]] = {name: [] for name in labels}
        spellings: dict[str, dict[str, int]] = {name: {} for name in labels}
        plain: dict[str, list[str]] = {name: [] for name in texts}
        for block in chain([self._first], self._blocks):
            columns = list(zip(*block.rows, strict=True))
            lines.append(np.array(block.lines))
            self._settle_decimal(block, {name: columns[at[name]] for name in numbers})
            for name, parts in numeric.items():
                parts.append(self._numbers(name, columns[at[name]], block.lines))
            for name, seen in spellings.items():
                codes = [seen.setdefault(cell, len(seen)) for cell in columns[at[name]]]
                coded[name].append(np.array(codes))
            for name, cells in plain.items():
                cells.extend(columns[at[name]])
        table = Table(
            np.concatenate(lines),
            {name: np.concatenate(numeric.pop(name)) for name in list(numeric)},
            {name: _labels(np.concatenate(coded[name]), list(spellings[name])) for name in coded},
            plain,
        )
        _refuse_totals(table)
        return self._complete_rows(table)

    def _skip_units(self, numeric: Sequence[str]) -> None:
        """A row such as `ms, %, dBm` may follow the header. One bad value does not make one."""
        row = [cell for cell in map(str.strip, self._first.rows[0]) if cell]
        if len(self._first.rows) == 1 or len(self.names) == 1 or any(map(looks_numeric, row)):
            return
        # Among many words, one known unit is enough.
        if all(map(is_unit, row)) or (len(numeric) > 1 and any(map(is_unit, row))):
            del self._first.rows[0], self._first.lines[0]

    def _settle_decimal(self, block: Block, columns: dict[str, tuple[str, ...]]) -> None:
        if self._decimal is not None:
            return
        joined = "".join(chain.from_iterable(columns.values()))
        if "." not in joined and "," not in joined:
            return
        marked = [
            (line, name, cell)
            for name, cells in columns.items()
            for line, cell in zip(block.lines, cells, strict=True)
            if "." in cell or "," in cell
        ]
        self._decimal = decimal_mark(cell for _, _, cell in marked)
        if self._decimal is None and "," not in joined and self._rows.separator != ";":
            self._decimal = "."
        for line, name, cell in marked if self._decimal is None else ():
            if number_of(cell, ".") is not None:
                problem = 'can be read in two ways: set `decimal` to "." or "," in `data`'
                raise bad_value(line, name, cell, problem)

    def _numbers(self, name: str, cells: Sequence[str], lines: list[int]) -> NDArray[np.float64]:
        """A missing value becomes NaN."""
        decimal, joined = self._decimal or ".", "".join(cells)
        if "_" not in joined and (decimal == "." or "." not in joined):
            with suppress(ValueError):
                plain = cells if decimal == "." else [cell.replace(",", ".") for cell in cells]
                values = np.fromiter(map(float, plain), np.float64, len(cells))
                if np.abs(values).max() <= LARGEST_NUMBER:
                    return values
        known = {cell: number_of(cell, decimal) for cell in set(cells)}
        for line, cell in zip(lines, cells, strict=True):
            number = known[cell]
            if number is None and not is_missing(cell):
                hint = f" with the decimal mark {decimal!r}" * (decimal_mark([cell]) is not None)
                raise bad_value(line, name, cell, f"is not a number{hint}")
            if number is not None and abs(number) > LARGEST_NUMBER:
                raise bad_value(line, name, cell, f"is beyond ±{LARGEST_NUMBER:g}")
        return np.array([known[cell] for cell in cells], np.float64)

    def _complete_rows(self, table: Table) -> Table:
        gaps = {name: np.isnan(values) for name, values in table.numbers.items()}
        gaps |= {name: labels.codes < 0 for name, labels in table.labels.items()}
        kept = ~np.any(list(gaps.values()), axis=0)
        if kept.all():
            return table
        row = kept.argmin()
        name = next(name for name, gap in gaps.items() if gap[row])
        place = f"row {table.lines[row]}, column {name!r}: the value is missing"
        if not kept.any():
            raise InputError(f"{place}, and every other row lacks one too")
        if not self._drop_missing:
            raise InputError(f"{place}; fill it in, or set `missing: drop` in `data`")
        return Table(
            table.lines[kept],
            {name: values[kept] for name, values in table.numbers.items()},
            {name: Labels(each.codes[kept], each.values) for name, each in table.labels.items()},
            {name: [cells[at] for at in kept.nonzero()[0]] for name, cells in table.texts.items()},
        )


def _labels(codes: NDArray[np.intp], spellings: list[str]) -> Labels:
    labels = [label_of(spelling) for spelling in spellings]
    # `none` and `NA` are plausible classes, so only these count as missing.
    values = sorted(set(labels) - {"", "nan", "n/a", "#n/a"})
    places = {label: at for at, label in enumerate(values)}
    return Labels(np.array([places.get(label, -1) for label in labels])[codes], values)


def _refuse_totals(table: Table) -> None:
    """A row of totals without a label would pass for one huge sample."""
    columns = [values for values in table.numbers.values() if np.count_nonzero(values[:-1]) > 3]
    adds_up = all(np.isclose(each[-1], each[:-1].sum(), 1e-9, 0) for each in columns)
    if adds_up and any(abs(each[-1]) > 2 * np.abs(each[:-1]).max() for each in columns):
        raise InputError(f"row {table.lines[-1]} holds the totals of the rows above: remove it")
