"""An NF's state in PostgreSQL, where its replicas write one at a time."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import sqlalchemy as sql

from nwdaf_sbi.storage.database import changes, documents, leases
from nwdaf_sbi.storage.replicas.leases import Lease
from nwdaf_sbi.storage.store import Apply, Store, Transaction

KEPT_CHANGES = 10_000

# The timeout ends the session of a replica that freezes while it holds the lock.
_TAKE_WRITE_LOCK = sql.text(
    "SELECT set_config('idle_in_transaction_session_timeout', :idle_ms, true),"
    " pg_advisory_xact_lock(hashtext(:nf))"
)
# The lock keeps anybody from freeing the lease before this transaction ends.
_FENCE = (
    sql.select(leases.c.name)
    .where(leases.c.owner == sql.bindparam("nf"), leases.c.holder == sql.bindparam("holder"))
    .with_for_update(read=True)
)
_OWN_CHANGES = changes.c.owner == sql.bindparam("nf")
_SAME_DOCUMENT = sql.and_(*(changes.c[key] == documents.c[key] for key in ("owner", "kind", "key")))
_CHANGED = (
    sql.select(changes.c.number, changes.c.kind, changes.c.key, documents.c.body)
    .select_from(changes.outerjoin(documents, _SAME_DOCUMENT))
    .where(_OWN_CHANGES, changes.c.number > sql.bindparam("seen"))
    .order_by(changes.c.number)
)
_LAST_CHANGE = sql.select(sql.func.max(changes.c.number)).where(_OWN_CHANGES)
_LOG_CHANGES = changes.insert()
_TRIM = changes.delete().where(_OWN_CHANGES, changes.c.number <= sql.bindparam("oldest"))


class SharedStore(Store):
    """A store that checks leases before it writes, and logs changes for the other replicas."""

    def __init__(self, engine: sql.Engine, owner: str, lease_s: float) -> None:
        super().__init__(engine, owner)
        self.reader = engine.execution_options(isolation_level="AUTOCOMMIT")
        self.lease: ContextVar[Lease | None] = ContextVar("lease", default=None)
        """The lease under which the current task runs. Tasks that it starts inherit it."""
        self._idle_ms = str(round(500 * lease_s))
        self._mirrors: dict[str, tuple[Apply, Callable[[], Collection[str]]]] = {}
        self._seen: int = self._query(_LAST_CHANGE)[0][0] or 0

    def mirror(self, kind: str, apply: Apply, known: Callable[[], Collection[str]]) -> None:
        self._mirrors[kind] = apply, known
        super().mirror(kind, apply, known)

    def catch_up(self) -> None:
        """Bring the mirrors up to date with what other replicas have committed."""
        rows = self._query(_CHANGED, seen=self._seen) if self._mirrors else []
        if not rows:
            return
        if rows[0].number == self._seen + 1:
            for _, kind, key, body in rows:
                self._mirrors[kind][0](key, body)
        else:
            for kind, (apply, known) in self._mirrors.items():
                for key, body in (dict.fromkeys(known()) | self.read_all(kind)).items():
                    apply(key, body)
        self._seen = rows[-1].number

    def check_lease(self) -> None:
        if lease := self.lease.get():
            lease.check()

    @contextmanager
    def _begin(self) -> Iterator[Transaction]:
        self.check_lease()
        nf = {"nf": self.owner}
        with self._engine.begin() as connection:
            transaction = Transaction(connection, self.owner)
            lease = self.lease.get()
            connection.execute(_TAKE_WRITE_LOCK, nf | {"idle_ms": self._idle_ms})
            if lease and not connection.execute(_FENCE, nf | {"holder": lease.holder}).first():
                lease.lose()
                lease.check()
            self.catch_up()
            yield transaction
            mirrored = [each for each in transaction.written if each[0] in self._mirrors]
            rows = [
                {"owner": self.owner, "number": number, "kind": kind, "key": key}
                for number, (kind, key) in enumerate(mirrored, self._seen + 1)
            ]
            last = self._seen + len(rows)
            if rows:
                connection.execute(_LOG_CHANGES, rows)
            if last // KEPT_CHANGES > self._seen // KEPT_CHANGES:
                connection.execute(_TRIM, nf | {"oldest": last - KEPT_CHANGES})
        self._seen = last

    def _query(self, statement: sql.Select[Any], **values: object) -> list[Any]:
        with self.reader.connect() as connection:
            return list(connection.execute(statement, {"nf": self.owner} | values))
