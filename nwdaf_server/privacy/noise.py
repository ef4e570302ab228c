"""The clipped and noised mean of a round's updates, by Flower's fixed-clipping wrappers.

They add the noise after the strategy that they wrap, which is sound only for FedAvg with equal
weights. So they wrap that, and the user's strategy is given the result.
"""

from dataclasses import replace

import numpy as np

# isort: split
from nwdaf_ml.flower import ready_flower

# isort: split
from flwr.app import ArrayRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideFixedClipping,
    DifferentialPrivacyServerSideFixedClipping,
    FedAvg,
    Strategy,
)

from nwdaf_ml.model import Arrays
from nwdaf_ml.update_vector import Vector, update_vector, vector_size
from nwdaf_server.cohort import Collected
from nwdaf_server.privacy.settings import DifferentialPrivacy

# Flower divides by the norm of an update, which may be all zeros.
_BALLAST = 1e-100


def noised(settings: DifferentialPrivacy, base: Arrays, collected: Collected) -> Collected:
    ready_flower()
    count = len(collected.answers)
    arguments = FedAvg(), settings.noise_multiplier, settings.clipping_norm, count
    wrapper: Strategy
    if collected.mean is None:
        wrapper = clipping = DifferentialPrivacyServerSideFixedClipping(*arguments)
        clipping.current_arrays = ArrayRecord([np.zeros(vector_size(base) + 1)])
        updates = [_record(update_vector(base, each.load())) for each in collected.answers.values()]
    else:
        # Under secure aggregation the clients have clipped, and the mean stands for each of them.
        wrapper = DifferentialPrivacyClientSideFixedClipping(*arguments)
        updates = [_record(collected.mean)] * count
    mean, _ = wrapper.aggregate_train(1, [_reply(update) for update in updates])
    assert mean
    return replace(collected, mean=mean.to_numpy_ndarrays()[0][:-1])


def _record(update: Vector) -> ArrayRecord:
    return ArrayRecord([np.append(update, _BALLAST)])


def _reply(update: ArrayRecord) -> Message:
    content = RecordDict({"arrays": update, "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=Message(RecordDict(), 1, MessageType.TRAIN))
