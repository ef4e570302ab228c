"""Stores each new global model and, under compression, the delta from the previous one.

The global model is always exactly what the clients can rebuild. What a delta leaves out is added
to the next one (error feedback).
"""

import asyncio
from dataclasses import replace

from nwdaf_ml.compression import apply_change, encode_change, pruned
from nwdaf_ml.model import (
    Arrays,
    Model,
    bytes_in,
    decode_arrays,
    decode_model,
    encode_arrays,
    encode_model,
)
from nwdaf_sbi.models.model_files import ModelFiles
from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_sbi.offload import offload_if_large
from nwdaf_server.compression_settings import Compression
from nwdaf_server.core.delta_history import DeltaHistory, ModelDelta


class GlobalModels:
    """Writes the global models of one process, and keeps the last one in memory."""

    def __init__(self, files: ModelFiles, compression: Compression | None) -> None:
        self._files = files
        self._compression = compression
        self._last: tuple[StoredFile, Model] | None = None

    async def load(self, file: StoredFile) -> Model:
        if self._last is None or self._last[0] != file:
            model = await asyncio.to_thread(lambda: decode_model(self._files.read(file)))
            self._last = file, model
        return self._last[1]

    async def first(self, model: Model, seed: int) -> tuple[StoredFile, DeltaHistory]:
        file = await self._store(model)
        if self._compression is None:
            return file, DeltaHistory()
        without_weights = await self._files.put(encode_model(replace(model, weights={})))
        return file, DeltaHistory((ModelDelta(None, without_weights, seed),))

    async def next(
        self, base: StoredFile, delta_history: DeltaHistory, weights: Arrays, *, keep_zeros: bool
    ) -> tuple[StoredFile, DeltaHistory]:
        """Move from `base` towards the aggregated `weights`."""
        model, compression = await self.load(base), self._compression
        if compression is None:
            return await self._store(replace(model, weights=weights)), DeltaHistory()

        def compress() -> tuple[bytes, bytes, Arrays]:
            residual = None
            if delta_history.residual:
                residual = decode_arrays(self._files.read(delta_history.residual))["residual"]
            change, rest = encode_change(
                model.weights, weights, compression, residual, keep_zeros=keep_zeros
            )
            return change, encode_arrays({"residual": rest}), apply_change(model.weights, change)

        change, rest, reached = await asyncio.to_thread(compress)
        file = await self._store(replace(model, weights=reached))
        delta = ModelDelta(base.model_id, await self._files.put(change))
        return file, delta_history.extended(delta, file, await self._files.put(rest))

    async def pruned(
        self, base: StoredFile, delta_history: DeltaHistory, share: float
    ) -> tuple[StoredFile, DeltaHistory]:
        model = await self.load(base)
        weights = await asyncio.to_thread(pruned, model.weights, share)
        file = await self._store(replace(model, weights=weights))
        delta = ModelDelta(base.model_id, prune=share)
        return file, delta_history.extended(delta, file, delta_history.residual)

    async def _store(self, model: Model) -> StoredFile:
        content = await offload_if_large(bytes_in(model.weights), encode_model, model)
        file = await self._files.put(content)
        self._last = file, model
        return file
