"""A table, and its CSV."""

import csv
from dataclasses import dataclass
from io import StringIO
from typing import Any

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    name: str
    """The name of its CSV file, without the suffix."""
    title: str
    rows: list[Row]
    caption: str = ""

    @property
    def columns(self) -> list[str]:
        """The columns in which at least one row has a value."""
        filled = {name for row in self.rows for name, value in row.items() if value is not None}
        return list({name: None for row in self.rows for name in row if name in filled})

    def as_csv(self) -> str:
        """With a byte order mark, without which Excel misreads UTF-8."""
        text, columns = StringIO(), self.columns
        lines: list[list[Any]] = [
            columns,
            *([row.get(name) for name in columns] for row in self.rows),
        ]
        csv.writer(text).writerows(map(_as_text, line) for line in lines)
        return "\ufeff" + text.getvalue()


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
