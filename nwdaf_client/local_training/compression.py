"""A client's side of compressed FL: applying the global model's deltas, and sending its own."""

import asyncio
from dataclasses import replace
from typing import Any

from blake3 import blake3
from numpy.typing import NDArray
from pydantic import ValidationError

from nwdaf_client.state import TrainingSubscription
from nwdaf_ml.compression import KEEP_ZEROS, Coding, apply_change, encode_change, pruned
from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Arrays, Model, decode_model, encode_arrays, encode_model
from nwdaf_ml.task import AnyTask
from nwdaf_ml.training.trainer import CannotContribute
from nwdaf_sbi.models.model_files import fetch_model
from nwdaf_sbi.models.stored_file import model_id_of
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.types.provision import MLModelAddr, ModelLocation
from nwdaf_sbi.types.vendor import FileDigest, ModelStep, RoundRequestExtension

RESIDUAL = "compression/residual"
"""The residual's key in the training state. It is rolled back if a round does not count."""


def compressed_update(
    round_request: RoundRequestExtension,
    base: Arrays,
    trained: Arrays,
    residual: NDArray[Any] | None,
) -> tuple[bytes, Arrays]:
    """Return the update's file, and what to add to the training state."""
    try:
        coding = Coding.model_validate(round_request.coding)
    except ValidationError as error:
        raise CannotContribute(
            f"it cannot compress as asked: {error.errors()[0]['msg']}"
        ) from error
    try:
        keep_zeros = bool(round_request.config.get(KEEP_ZEROS))
        change, left_out = encode_change(base, trained, coding, residual, keep_zeros=keep_zeros)
    except InputError:
        # Sent as it is, for the server to judge like any other update.
        return encode_arrays(trained), {}
    return change, {RESIDUAL: left_out}


class DeltaUpdate:
    """One attempt to build the announced model from deltas, instead of downloading all of it."""

    def __init__(
        self,
        nf: NetworkFunction,
        task: AnyTask,
        subscription: TrainingSubscription,
        location: ModelLocation,
    ) -> None:
        self._nf = nf
        self._task = task
        self._subscription = subscription
        self._digest = nf.vendor.read(location, FileDigest) or FileDigest()
        self.downloaded = 0

    async def run(
        self, steps: list[ModelStep], held: tuple[ModelLocation, Model] | None
    ) -> Model | None:
        """Return the model only if it is, bit for bit, the one announced."""
        location, model = held or (None, None)
        digest = self._nf.vendor.read(location, FileDigest)
        # Not the ID that was announced, which changes when a round is tried again.
        held_id = model_id_of(digest.blake3) if digest and digest.blake3 else None
        starts = [index for index, step in enumerate(steps) if step.baseModelId in (held_id, None)]
        if not starts:
            # It may be the same model under another address or ID.
            return model if held_id is not None and digest == self._digest else None
        try:
            for step in steps[starts[-1] :]:
                model = await self._apply(step, model)
            if await asyncio.to_thread(self._is_announced, model):
                return model
            reason = "the result has another digest"
        except Exception as error:  # Also whatever a task raises when it lacks its statistics.
            reason = repr(error)
        self._nf.log.warning("downloading the whole model, since its steps failed: %s", reason)
        return None

    async def _apply(self, step: ModelStep, model: Model | None) -> Model:
        if step.seed is not None:
            model = decode_model(await self._download(step))
            build = self._task.initial_weights
            weights = await self._nf.host.compute(build, model.fixed, model.info, step.seed)
        elif model is None:
            raise InputError("the first step has no model to start from")
        elif step.prune is not None:
            weights = await asyncio.to_thread(pruned, model.weights, step.prune)
        else:
            change = await self._download(step)
            weights = await asyncio.to_thread(apply_change, model.weights, change)
        return replace(model, weights=weights)

    async def _download(self, step: ModelStep) -> bytes:
        content = await fetch_model(
            self._nf,
            ModelLocation(mLFileAddr=MLModelAddr(mLModelUrl=step.url)),
            announced_by=[self._subscription.body.notifUri],
            max_bytes=self._digest.size,
            http1=self._subscription.subscriber.http1,
        )
        self.downloaded += len(content)
        return content

    def _is_announced(self, model: Model | None) -> bool:
        return model is not None and blake3(encode_model(model)).hexdigest() == self._digest.blake3
