"""The `roundInd` for clients that speak the standard alone."""

from pydantic import BaseModel

from nwdaf_sbi.storage.store import Documents, Store, Transaction
from nwdaf_server.core.round import RoundRequest


class _LastAnnounced(BaseModel):
    round_ind: int
    offset: int
    model_digest: str


class RoundNumbers:
    """Never gives one `roundInd` to two models, as pruning or a new start of the training would.

    A standard notification has nothing else that tells which model it is about.
    """

    def __init__(self, store: Store, ml_corre_id: str) -> None:
        self._store = store
        self._key = ml_corre_id
        self._documents = Documents(store, "round-numbers", _LastAnnounced)

    @property
    def offset(self) -> int:
        """How far such clients' `roundInd` is ahead of the round."""
        last = self._documents.get(self._key)
        return last.offset if last else 0

    def reserve(self, request: RoundRequest) -> int:
        """Store the `roundInd` for a request that is about to be sent, and return its offset."""
        digest = request.file.blake3 if request.file else ""
        last = self._documents.get(self._key)
        if last and (last.round_ind, last.model_digest) == (request.round_ind, digest):
            return last.offset
        first_unused = last.round_ind + last.offset + 1 if last else 0
        offset = max(0, first_unused - request.round_ind)
        announced = _LastAnnounced(round_ind=request.round_ind, offset=offset, model_digest=digest)
        with self._store.transaction() as transaction:
            self._documents.put(transaction, self._key, announced)
        return offset

    def delete(self, transaction: Transaction) -> None:
        self._documents.delete(transaction, self._key)
