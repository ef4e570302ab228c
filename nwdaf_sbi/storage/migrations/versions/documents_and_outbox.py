"""The first schema."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "documents",
        sql.Column("owner", sql.Text, primary_key=True),
        sql.Column("kind", sql.Text, primary_key=True),
        sql.Column("key", sql.Text, primary_key=True),
        sql.Column("version", sql.BigInteger, nullable=False),
        sql.Column("body", sql.Text, nullable=False),
    )
    op.create_table(
        "outbox",
        sql.Column("id", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
        sql.Column("owner", sql.Text, nullable=False),
        sql.Column("lane", sql.Text, nullable=False),
        sql.Column("message", sql.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("outbox_by_lane", "outbox", ["owner", "lane", "id"])
    op.create_table(
        "leases",
        sql.Column("owner", sql.Text, primary_key=True),
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("holder", sql.Text, nullable=False),
        sql.Column("expires", sql.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "changes",
        sql.Column("owner", sql.Text, primary_key=True),
        sql.Column("number", sql.BigInteger, primary_key=True),
        sql.Column("kind", sql.Text, nullable=False),
        sql.Column("key", sql.Text, nullable=False),
    )
    op.create_table(
        "files",
        sql.Column("owner", sql.Text, primary_key=True),
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("content", sql.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Weights do not compress, so trying only costs time.
        op.execute("ALTER TABLE files ALTER COLUMN content SET STORAGE EXTERNAL")
