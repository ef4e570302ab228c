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
