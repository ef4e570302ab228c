"""The federated models that a consumer keeps across a restart."""

import hashlib
from collections.abc import Collection
from contextlib import suppress

from pydantic import BaseModel

from nwdaf_sbi.errors import DamagedFile
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Documents

_KIND = "held-model"


class DeliveredModel(BaseModel):
    number: int
    digest: str
    unique_id: int | None = None
    validation: float | None = None

    @property
    def id(self) -> str:
        return f"fl-{self.number}"

    @property
    def file(self) -> str:
        return f"{_KIND}/{self.digest}"


class Deliveries:
    """Stores the file and the details of each model that the MTLF has delivered."""

    def __init__(self, nf: NetworkFunction) -> None:
        self._nf = nf
        self._documents = Documents(nf.store, _KIND, DeliveredModel)

    def all(self) -> list[DeliveredModel]:
        return sorted(self._documents.all().values(), key=lambda each: each.number)

    def content(self, delivery: DeliveredModel) -> bytes:
        """Raises `DamagedFile`."""
        with suppress(FileNotFoundError):
            content = self._nf.files.read(delivery.file)
            if hashlib.sha256(content).hexdigest() == delivery.digest:
                return content
        raise DamagedFile(f"the stored model {delivery.id} in models/{_KIND} is missing or damaged")

    def keep(self, delivery: DeliveredModel, content: bytes) -> None:
        self._nf.files.write(delivery.file, content)
        with self._nf.store.transaction() as transaction:
            self._documents.put(transaction, delivery.id, delivery)

    def drop(self, ids: Collection[str]) -> None:
        with self._nf.store.transaction() as transaction:
            for each in ids:
                self._documents.delete(transaction, each)
        self._nf.files.retain(_KIND, [each.file for each in self.all()])
