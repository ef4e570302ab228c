"""The last deltas of the global model, with which a client updates an older copy of it."""

from dataclasses import dataclass

from nwdaf_sbi.models.stored_file import StoredFile

_MOST_DELTAS = 32


@dataclass(frozen=True)
class ModelDelta:
    """A change in a file, a pruning, or the first model as a seed and a file without weights."""

    base: int | None = None
    """The ID of the model that it starts from."""
    file: StoredFile | None = None
    seed: int | None = None
    prune: float | None = None


@dataclass(frozen=True)
class DeltaHistory:
    """The recent deltas of the global model under compression, oldest first."""

    deltas: tuple[ModelDelta, ...] = ()
    residual: StoredFile | None = None
    """What the changes have left out so far."""

    def files(self) -> list[StoredFile | None]:
        return [self.residual, *(delta.file for delta in self.deltas)]

    def extended(
        self, delta: ModelDelta, model: StoredFile, residual: StoredFile | None
    ) -> "DeltaHistory":
        """Keeps the newest deltas that together are still smaller than the whole model."""
        deltas = (*self.deltas, delta)[-_MOST_DELTAS:]
        while sum(each.file.size for each in deltas if each.file) > model.size:
            deltas = deltas[1:]
        return DeltaHistory(deltas, residual)

    def since(self, held: int | None, model: StoredFile) -> tuple[ModelDelta, ...]:
        """The deltas for a client that holds model `held`. With none, it gets the whole model."""
        if held == model.model_id:
            return ()
        starts = [index for index, delta in enumerate(self.deltas) if delta.base in (held, None)]
        return self.deltas[starts[-1] :] if starts else ()
