"""The SQL schema, and opening a database at its newest version."""

from pathlib import Path
from typing import Any

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from nwdaf_sbi.errors import SetupError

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
    sql.Column("lane", sql.Text, nullable=False),
    sql.Column("message", sql.Text, nullable=False),
    sql.Index("outbox_by_lane", "owner", "lane", "id"),
    # Without it SQLite gives a deleted row's id to the next row.
    sqlite_autoincrement=True,
)


def open_database(url: str) -> sql.Engine:
    """Connect, and migrate the schema if it is older than this release."""
    engine = sql.create_engine(url)
    if engine.dialect.name == "sqlite":
        sql.event.listen(engine, "connect", _configure_sqlite)
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")))
    try:
        with engine.begin() as connection:
            if engine.dialect.name == "sqlite":
                # The driver would commit each DDL statement, and a kill could leave half a schema.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(f"{engine.url} is from a newer release of nwdaf-fl: {error}") from error
    except sql.exc.DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
        raise SetupError(f"cannot open the database {engine.url}: {cause}") from error
    return engine


def _configure_sqlite(connection: Any, _: object) -> None:
    # A commit then survives any death of the process, without an fsync for each one.
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")
    connection.execute("PRAGMA wal_autocheckpoint=100")
