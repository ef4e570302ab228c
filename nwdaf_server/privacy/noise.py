"""The clipped and noised mean of a round's updates, by Flower's fixed-clipping wrapper.

It adds the noise after the strategy that it wraps, which is sound only for FedAvg with equal
weights. So it wraps that, and the user's strategy is given the result.
"""

from dataclasses import replace

import numpy as np

# isort: split
from nwdaf_ml.flower import ready_flower

# isort: split
from flwr.app import ArrayRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp.strategy import DifferentialPrivacyClientSideFixedClipping, FedAvg

from nwdaf_ml.flower.clipping import clipped
from nwdaf_ml.model import Arrays
from nwdaf_ml.training.update_vector import update_vector
from nwdaf_server.core.round import RoundResult
from nwdaf_server.privacy.settings import DifferentialPrivacy


def noised(settings: DifferentialPrivacy, base: Arrays, round_result: RoundResult) -> RoundResult:
    """Run it where tasks run, one job at a time: it uses NumPy's process-wide generator."""
    ready_flower()
    count, norm = len(round_result.results), settings.clipping_norm
    if round_result.mean is None:
        # One at a time: Flower's server-side wrapper would hold all the updates in memory.
        updates = (update_vector(base, each.load()) for each in round_result.results.values())
        total = np.asarray(sum(clipped(update, norm) for update in updates))
    else:
        total = round_result.mean * count  # Under secure aggregation the clients have clipped.
    weight = MetricRecord({"num-examples": 1})
    content = RecordDict({"arrays": ArrayRecord([total]), "metrics": weight})
    reply = Message(content, reply_to=Message(RecordDict(), 1, MessageType.TRAIN))
    # The sum passes for one client's update, and so gets the noise that is due to a sum.
    wrapper = DifferentialPrivacyClientSideFixedClipping(
        FedAvg(), settings.noise_multiplier, norm, 1
    )
    # A task in this process may have seeded the generator, and whoever knows the seed knows that.
    np.random.seed()
    result, _ = wrapper.aggregate_train(1, [reply])
    assert result
    return replace(round_result, mean=result.to_numpy_ndarrays()[0] / count)
