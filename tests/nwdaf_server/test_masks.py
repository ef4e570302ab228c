"""Flower's SecAgg+ draws its masks from the whole seed, at the clients and at the server."""

import base64
import sys
from types import SimpleNamespace

import numpy as np
import pytest

# isort: split
from nwdaf_client.privacy.masking import Masking, secaggplus_mod

# isort: split
from flwr.app import Message

from nwdaf_ml.flower.masks import use_whole_seeds
from nwdaf_ml.flower.secagg_messages import encode_record, reply_content
from nwdaf_ml.model import decode_arrays
from nwdaf_ml.training.trainer import LocalResult
from nwdaf_sbi.types.vendor import SecureStep
from nwdaf_server.privacy.workflow import secure_mean

SEED = b"abcd1234" + bytes(range(24))
# The same 32-bit words in another order, which Flower's own generator cannot tell apart.
SHUFFLED_SEED = b"1234abcd" + SEED[8:]
KEY = base64.urlsafe_b64encode(SEED)
SHUFFLED_KEY = KEY[4:8] + KEY[:4] + KEY[8:]


async def first_upload(monkeypatch, private_seed, pairwise_key):
    """Run SecAgg+ with three clients and these secrets, and return the first masked vector."""
    client_module = sys.modules[secaggplus_mod.__module__]
    monkeypatch.setattr(client_module, "os", SimpleNamespace(urandom=lambda size: private_seed))
    monkeypatch.setattr(client_module, "generate_shared_key", lambda *keys: pairwise_key)
    clients = {node: Masking() for node in (1, 2, 3)}
    trained = {"w": np.zeros(50, np.float32)}, LocalResult(1, {"w": np.full(50, 0.5, np.float32)})
    uploads = {}

    async def ask(messages):
        replies = []
        for message in messages:
            node = message.metadata.dst_node_id
            record = base64.b64encode(encode_record(message.content)).decode()
            step = SecureStep(id="stage", node=node, message=record, valueRange=1)
            arrays = decode_arrays(clients[node].reply(step, trained))
            if "masked" in arrays:
                uploads[node] = arrays["masked"]
            replies.append(Message(reply_content(arrays), reply_to=message))
        return replies

    mean = await secure_mean(clients=3, shares=3, threshold=2, ask=ask)
    # The server has removed the very masks that the clients added.
    np.testing.assert_allclose(mean[:-1], 0.5, atol=1e-6)
    return uploads[1]


@pytest.mark.parametrize(
    ("seed", "key"), [(SHUFFLED_SEED, KEY), (SEED, SHUFFLED_KEY)], ids=["private", "pairwise"]
)
async def test_an_upload_depends_on_the_whole_of_each_seed(monkeypatch, seed, key):
    upload = await first_upload(monkeypatch, SEED, KEY)
    assert (await first_upload(monkeypatch, SEED, KEY) == upload).all()
    assert (await first_upload(monkeypatch, seed, key) != upload).all()


def test_a_flower_that_draws_its_masks_elsewhere_is_refused(monkeypatch):
    monkeypatch.delattr(sys.modules[secaggplus_mod.__module__], "pseudo_rand_gen")
    with pytest.raises(ImportError, match="pseudo_rand_gen"):
        use_whole_seeds(secaggplus_mod)
