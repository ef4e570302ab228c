"""The SQL schema, and opening a database at its newest version."""

from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from nwdaf_sbi.errors import SetupError, Unavailable

metadata = sql.MetaData()

# `owner` is the NF's name, so that many NFs can share one database.
documents = sql.Table(
    "documents",
    metadata,
    sql.Column("owner", sql.Text, primary_key=True),
    sql.Column("kind", sql.Text, primary_key=True),
    sql.Column("key", sql.Text, primary_key=True),
    sql.Column("version", sql.BigInteger, nullable=False),
    sql.Column("body", sql.Text, nullable=False),
)

outbox = sql.Table(
    "outbox",
    metadata,
    sql.Column("id", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("owner", sql.Text, nullable=False),
    sql.Column("lane", sql.Text, nullable=False, key="queue"),
    sql.Column("message", sql.Text, nullable=False),
    sql.Index("outbox_by_lane", "owner", "queue", "id"),
    # Without it SQLite gives a deleted row's id to the next row.
    sqlite_autoincrement=True,
)

# The rest is used on PostgreSQL only: see `nwdaf_sbi.storage.replicas`.
leases = sql.Table(
    "leases",
    metadata,
    sql.Column("owner", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("holder", sql.Text, nullable=False),
    sql.Column("expires", sql.DateTime(timezone=True), nullable=False),
)

changes = sql.Table(
    "changes",
    metadata,
    sql.Column("owner", sql.Text, primary_key=True),
    sql.Column("number", sql.BigInteger, primary_key=True),
    sql.Column("kind", sql.Text, nullable=False),
    sql.Column("key", sql.Text, nullable=False),
)

files = sql.Table(
    "files",
    metadata,
    sql.Column("owner", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("content", sql.LargeBinary, nullable=False),
)


def open_database(url: str, *, synced: bool = True) -> sql.Engine:
    """Connect, and migrate the schema if it is older than this release."""
    engine = _engine(url, synced)
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")))
    try:
        with engine.begin() as connection:
            if engine.dialect.name == "sqlite":
                # The driver would commit each DDL statement, and a kill could leave half a schema.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # Replicas may start at the same moment, and only one of them must migrate.
                connection.exec_driver_sql("SELECT pg_advisory_xact_lock(0, 0)")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"{engine.url} is from a newer release of nwdaf-fl: {error}") from error
    except sql.exc.DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        raise SetupError(f"cannot open the database {engine.url}: {cause}") from error
    except Unavailable as error:
        raise SetupError(f"cannot open the database {engine.url}: {error.cause}") from error
    return engine


def _engine(text: str, synced: bool) -> sql.Engine:
    try:
        url = sql.make_url(text)
    except (sql.exc.ArgumentError, ValueError):
        url = sql.make_url("unreadable://")
    if url.get_backend_name() == "sqlite":
        engine = sql.create_engine(url)
        sql.event.listen(engine, "connect", partial(_configure_sqlite, synced))
    elif url.get_backend_name() in ("postgresql", "postgres"):
        from nwdaf_sbi.storage.replicas import postgresql  # It loads the driver.

        engine = postgresql.create_engine(url)
    else:
        raise SetupError("database_url must be a postgresql:// or sqlite:/// URL")
    return engine


def _configure_sqlite(synced: bool, connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    # NORMAL survives a crash of the process. After a power cut its last commits can be
    # missing, and the state then names files that were deleted since.
    connection.execute(f"PRAGMA synchronous={'FULL' if synced else 'NORMAL'}")
