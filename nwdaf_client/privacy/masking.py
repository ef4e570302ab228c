"""A client's side of Flower's SecAgg+. Importing this module loads Flower."""

import base64

import numpy as np

# isort: split
from nwdaf_ml.flower import ready_flower

# isort: split
from flwr.app import Context, Message, MessageType, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_STATE, Key

from nwdaf_ml.errors import InputError
from nwdaf_ml.flower.clipping import clipped
from nwdaf_ml.flower.masks import use_whole_seeds
from nwdaf_ml.flower.secagg_messages import decode_record, fit_result, reply_arrays
from nwdaf_ml.model import Arrays, encode_arrays
from nwdaf_ml.training.trainer import CannotContribute, LocalResult
from nwdaf_ml.training.update_vector import Vector, update_vector
from nwdaf_sbi.types.vendor import SecureStep


class Masking:
    """The keys are in memory only: a client that restarts has dropped out of that round."""

    def __init__(self) -> None:
        ready_flower()
        use_whole_seeds(secaggplus_mod)
        self._context = Context(1, 1, {}, RecordDict(), {})

    def reply(self, step: SecureStep, trained: tuple[Arrays, LocalResult] | None = None) -> bytes:
        """Return the reply to one stage, as a file. `trained` holds the global weights too."""

        def fit(message: Message, _: Context) -> Message:
            if trained is None:
                raise InputError("it was asked for an update, but not to train")
            vector = self._summand(step, *trained)
            return Message(fit_result(ndarrays_to_parameters([vector])), reply_to=message)

        try:
            content = decode_record(base64.b64decode(step.message))
            message = secaggplus_mod(
                Message(content, step.node, MessageType.TRAIN), self._context, fit
            )
        except Exception as error:  # Flower and its ciphers raise many kinds on a bad message.
            raise CannotContribute(f"secure aggregation failed: {error}") from error
        return encode_arrays(reply_arrays(message.content))

    def _summand(self, step: SecureStep, base: Arrays, result: LocalResult) -> Vector:
        """The weighted update and then its weight, all between -1 and 1."""
        update = update_vector(base, result.arrays)
        if step.clippingNorm:
            update = clipped(update, step.clippingNorm)
        weight = min(result.samples / step.fullWeight, 1) if step.fullWeight else 1
        summand = np.append(weight * (update / step.valueRange).clip(-1, 1), weight)
        # Flower would round at random. Rounding towards zero first is repeatable, and can only
        # shorten a clipped update.
        levels = self._context.state.config_records[RECORD_KEY_STATE][Key.TARGET_RANGE]
        assert isinstance(levels, int)
        on_grid: Vector = np.trunc(summand * (levels / 2)) / (levels / 2)
        return on_grid
