"""Leases in PostgreSQL, which expire by the database's clock.

Each attempt to take a lease uses a new holder name, which thus serves as a fencing token.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import insert

from nwdaf_sbi.errors import Unavailable
from nwdaf_sbi.storage.database import leases


@dataclass(eq=False)
class Lease:
    """The right of one replica to do a named piece of work, for a limited time."""

    name: str
    holder: str = field(default_factory=lambda: secrets.token_hex(12))
    valid_until: float = 0
    """In `time.monotonic()` seconds. It is never later than the expiry in the database."""
    broken: bool = False
    won: asyncio.Event = field(default_factory=asyncio.Event)
    lost: asyncio.Event = field(default_factory=asyncio.Event)

    def check(self) -> None:
        if self.broken or time.monotonic() > self.valid_until:
            # A late renewal must not revive it, because the work has now skipped a step.
            self.broken = True
            raise Unavailable(f"the lease on {self.name} has ended")

    def lose(self) -> None:
        self.broken = True
        self.lost.set()


class Leases:
    """The leases that one replica holds or waits for."""

    def __init__(self, engine: sql.Engine, owner: str, seconds: float) -> None:
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._owner = owner
        self._owned = leases.c.owner == owner
        self._seconds = seconds
        self._wanted: set[Lease] = set()
        self._given_up: set[str] = set()

    @contextmanager
    def request(self, name: str) -> Iterator[Lease]:
        lease = Lease(name)
        self._wanted.add(lease)
        try:
            yield lease
        finally:
            lease.lose()
            self._wanted.remove(lease)
            self._given_up.add(lease.holder)

    async def refresh(self) -> None:
        """Free what has ended, renew what is held, and take what is free."""
        started = time.monotonic()
        given_up = set(self._given_up)
        wanted = sorted(self._wanted, key=lambda lease: lease.name)
        holders = await asyncio.to_thread(self._refresh, wanted, given_up)
        self._given_up -= given_up
        for lease in wanted:
            if lease.holder in holders and not lease.broken:
                lease.valid_until = started + self._seconds
                lease.won.set()
            elif lease.won.is_set():
                lease.lose()

    def lose_all(self) -> None:
        for lease in self._wanted:
            if lease.won.is_set():
                lease.lose()

    def release(self) -> list[str]:
        """Free what was given up, and return the names of the leases that remain."""
        with self._engine.connect() as connection:
            self._free(connection, self._given_up)
            return list(connection.scalars(sql.select(leases.c.name).where(self._owned)))

    def _refresh(self, wanted: list[Lease], given_up: set[str]) -> set[str]:
        expires = sql.func.now() + timedelta(seconds=self._seconds)
        held = [lease.holder for lease in wanted if lease.won.is_set()]
        rows = [
            {"owner": self._owner, "name": lease.name, "holder": lease.holder, "expires": expires}
            for lease in wanted
            if lease.holder not in held
        ]
        renew = leases.update().where(self._owned, leases.c.holder.in_(held))
        with self._engine.connect() as connection:
            self._free(connection, given_up)
            renewed = renew.values(expires=expires).returning(leases.c.holder)
            holders = set(connection.scalars(renewed))
            if rows:
                take = insert(leases).values(rows).on_conflict_do_nothing()
                holders |= set(connection.scalars(take.returning(leases.c.holder)))
        return holders

    def _free(self, connection: sql.Connection, given_up: set[str]) -> None:
        ended = sql.or_(leases.c.expires < sql.func.now(), leases.c.holder.in_(given_up))
        connection.execute(leases.delete().where(self._owned, ended))
