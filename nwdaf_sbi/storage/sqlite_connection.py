"""Runs SQLAlchemy's statements directly on SQLite's driver.

`Connection.execute` costs several times as much as the small statements of a store.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, cast

import sqlalchemy as sql
from sqlalchemy.dialects import sqlite

_DIALECT = sqlite.dialect(paramstyle="named")


class SqliteConnection:
    """For statements that are built once, and whose values are text or integers."""

    def __init__(self, driver: sqlite3.Connection) -> None:
        self._driver = driver

    def execute(self, statement: sql.ClauseElement, values: Mapping[str, Any], /) -> sqlite3.Cursor:
        text, constants = _compiled(statement, tuple(values))
        with _with_sqlalchemy_errors():
            return self._driver.execute(text, {**constants, **values})


@contextmanager
def sqlite_transaction(engine: sql.Engine) -> Iterator[SqliteConnection]:
    """Like `engine.begin()`. The pool rolls back what was not committed."""
    with _with_sqlalchemy_errors(), closing(engine.raw_connection()) as pooled:
        driver = cast(sqlite3.Connection, pooled.driver_connection)
        yield SqliteConnection(driver)
        driver.commit()


@cache
def _compiled(statement: sql.ClauseElement, names: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    compiled = statement.compile(dialect=_DIALECT, column_keys=list(names))
    return str(compiled), dict(compiled.params or {})


@contextmanager
def _with_sqlalchemy_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise sql.exc.DBAPIError.instance(None, None, error, sqlite3.Error) from error
