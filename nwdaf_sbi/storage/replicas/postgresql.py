"""Connections to PostgreSQL that do not wait for ever for a server that is frozen.

Calls are synchronous, so one that hangs would stop the event loop. The kernel of a frozen server
keeps its connections alive, and a time limit would also end statements that are only slow. So a
connection that hears nothing for a while tests whether the server still accepts a new one.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
import sqlalchemy as sql
from psycopg.abc import RV, PQGen
from psycopg.errors import ConnectionTimeout

from nwdaf_sbi.errors import Unavailable

_DEFAULTS = {"connect_timeout": "2", "tcp_user_timeout": "3000", "keepalives_idle": "2"}
_SILENCE_S = 1
_FROZEN = "the server does not answer"


def create_engine(url: sql.URL) -> sql.Engine:
    query = _DEFAULTS | dict(url.query)
    engine = sql.create_engine(url.set("postgresql+psycopg", query=query), max_overflow=40)
    sql.event.listen(engine, "do_connect", _Connector().connect)
    sql.event.listen(engine, "handle_error", _as_outage, retval=True)
    return engine


class _Connection(psycopg.Connection[Any]):
    server_answers: Callable[[], bool]

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        return super().wait(self._while_server_answers(gen), *args, **kwargs)

    def _while_server_answers(self, operation: PQGen[RV]) -> PQGen[RV]:
        """psycopg resumes an operation ten times a second, even if its socket is not ready."""
        checked_at = time.monotonic()
        try:
            awaited = next(operation)
            while True:
                ready = yield awaited
                if not ready and time.monotonic() > checked_at + _SILENCE_S:
                    if not self.server_answers():
                        self.close()
                        raise psycopg.OperationalError(_FROZEN)
                    checked_at = time.monotonic()
                awaited = operation.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result


class _Connector:
    """Once the server is found frozen, only threads try it again, as the renewal of leases does."""

    def __init__(self) -> None:
        self._frozen = False

    def connect(
        self, _dialect: object, _record: object, args: list[Any], options: dict[str, Any]
    ) -> _Connection:
        if self._frozen and _on_event_loop():
            raise ConnectionTimeout(_FROZEN)
        try:
            connection = _Connection.connect(*args, **options)
        except psycopg.OperationalError as error:
            self._frozen = isinstance(error, ConnectionTimeout)
            raise
        self._frozen = False
        connection.server_answers = partial(self._server_answers, args, options)
        return connection

    def _server_answers(self, args: list[Any], options: dict[str, Any]) -> bool:
        # A refusal, such as for too many connections, is an answer too.
        with suppress(psycopg.OperationalError):
            self.connect(None, None, args, options).close()
        return not self._frozen


def _on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _as_outage(context: sql.engine.ExceptionContext) -> Unavailable | None:
    if context.is_disconnect or isinstance(context.sqlalchemy_exception, sql.exc.OperationalError):
        cause = str(context.original_exception).partition("\n")[0]
        return Unavailable("the database is unavailable", cause)
    return None
