"""Model files in PostgreSQL, so that every replica can serve them and none needs a volume."""

from collections.abc import Collection
from functools import lru_cache
from io import BytesIO
from typing import Any, BinaryIO

import sqlalchemy as sql

from nwdaf_sbi.storage.database import files
from nwdaf_sbi.storage.file_folder import Files
from nwdaf_sbi.storage.replicas.shared_store import SharedStore


class FileTable(Files):
    def __init__(self, store: SharedStore) -> None:
        self._store = store
        self._owned = files.c.owner == store.owner
        # A file never changes, and all clients of a round ask for the same one.
        self._content = lru_cache(2)(self._fetch)

    def write(self, name: str, content: bytes) -> None:
        self._store.check_lease()
        with self._store.reader.connect() as connection:
            row = {"owner": self._store.owner, "name": name, "content": content}
            connection.execute(files.insert(), row)

    def size(self, name: str) -> int:
        return int(self._column(name, sql.func.length(files.c.content)))

    def open(self, name: str) -> BinaryIO:
        return BytesIO(self._content(name))

    def retain(self, folder: str, names: Collection[str]) -> None:
        inside = files.c.name.startswith(f"{folder}/", autoescape=True)
        with self._store.transaction() as transaction:
            unwanted = files.delete().where(self._owned, inside, files.c.name.not_in(names))
            transaction.connection.execute(unwanted, {})

    def _fetch(self, name: str) -> bytes:
        return bytes(self._column(name, files.c.content))

    def _column(self, name: str, column: sql.ColumnElement[Any]) -> Any:
        with self._store.reader.connect() as connection:
            found = connection.scalar(sql.select(column).where(self._owned, files.c.name == name))
        if found is None:
            raise FileNotFoundError(name)
        return found
