"""A training round under SecAgg+: four exchanges under one `roundInd`.

Nothing of it is stored. After an interruption the round starts again, with new keys.
"""

import asyncio
import base64
import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

# isort: split
from nwdaf_ml.flower.secagg_messages import encode_record, reply_content

# isort: split
from flwr.app import Message
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage

from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Arrays
from nwdaf_ml.training.update_vector import Vector, vector_size
from nwdaf_sbi.types.vendor import SecureStep
from nwdaf_server.clients.interface import Clients
from nwdaf_server.core.membership.members import Members
from nwdaf_server.core.round import (
    ClientResult,
    RoundRequest,
    RoundResult,
    RoundStats,
    SecureStage,
)
from nwdaf_server.privacy.settings import DifferentialPrivacy, SecureAggregation
from nwdaf_server.privacy.workflow import secure_mean

_REPLY_KEYS = {
    Stage.SETUP: {Key.PUBLIC_KEY_1, Key.PUBLIC_KEY_2},
    Stage.SHARE_KEYS: {Key.DESTINATION_LIST, Key.CIPHERTEXT_LIST},
    Stage.UNMASK: {Key.NODE_ID_LIST, Key.SHARE_LIST},
}

logger = logging.getLogger(__name__)


class SecureRound:
    """Collects the mean of the clients' updates without seeing any single update."""

    def __init__(
        self,
        clients: Clients,
        settings: SecureAggregation,
        privacy: DifferentialPrivacy | None,
        round_request: RoundRequest,
        members: Members,
    ) -> None:
        assert round_request.model
        self._clients = clients
        self._settings = settings
        self._clipping_norm = privacy.clipping_norm if privacy else None
        self._range = self._clipping_norm or settings.value_range
        self._round_request = round_request
        self._size = vector_size(round_request.model.weights)
        self._members = members
        self._stats = RoundStats()
        self._nodes: list[str] = []
        self._remaining: list[str] = []
        self._trained: dict[str, ClientResult] = {}

    async def run(self, chosen: Sequence[str]) -> RoundResult:
        """Returns no results if the sum could not be unmasked."""
        fewest = max(self._settings.fewest_clients, min(self._clients.min_clients, len(chosen)))
        self._remaining = list(chosen)
        if len(chosen) < fewest:
            reason = f"secure aggregation needs {fewest} clients in a round"
            self._stats = RoundStats(missed={self._members[key].name: reason for key in chosen})
        # Flower cannot unmask if a client left before it had shared its keys: begin without it.
        while len(self._remaining) >= fewest and self._remaining != self._nodes:
            self._nodes = self._remaining
            if (mean := await self._attempt(fewest)) is not None:
                return RoundResult(self._members, self._trained, self._stats, mean)
            if self._trained:
                break
        return RoundResult(self._members, {}, self._stats)

    async def _attempt(self, fewest: int) -> Vector | None:
        shares = min(self._settings.shares, len(self._nodes))
        threshold = self._settings.threshold or shares // 2 + 1
        try:
            mean = await secure_mean(
                len(self._nodes), shares, threshold, partial(self._ask, fewest)
            )
        except (ValueError, LookupError, TypeError) as error:
            logger.warning("a client's keys or shares are not valid: %r", error)
            return None
        if mean is None or not 0 < (weight := mean[-1]) <= 1 + 1e-9:
            return None
        update: Vector = mean[:-1] * (self._range / weight)
        return update

    async def _ask(self, fewest: int, messages: list[Message]) -> list[Message]:
        stage = str(messages[0].content.config_records[RECORD_KEY_CONFIGS][Key.STAGE])
        sent = {self._nodes[message.metadata.dst_node_id - 1]: message for message in messages}
        round_result = await self._clients.exchange(
            self._stage_request(stage, sent), self._members, list(sent)
        )
        self._members, self._stats = round_result.members, self._stats + round_result.stats
        results = round_result.results
        if stage == Stage.COLLECT_MASKED_VECTORS:
            self._trained = results
            if len(results) < fewest:
                return []  # A sum of so few is never unmasked.
        elif stage != Stage.UNMASK and len(results) < len(sent):
            self._remaining = list(results)
            return []
        return await asyncio.to_thread(
            lambda: [
                Message(reply_content(client_result.load()), reply_to=sent[key])
                for key, client_result in results.items()
            ]
        )

    def _stage_request(self, stage: str, sent: dict[str, Message]) -> RoundRequest:
        identifier = f"{stage}-{secrets.token_hex(8)}"
        # Differential privacy needs equal weights.
        samples = max(self._members[key].samples or 1 for key in self._nodes)
        steps = {
            self._members[key].name: SecureStep(
                id=identifier,
                node=message.metadata.dst_node_id,
                message=base64.b64encode(encode_record(message.content)).decode(),
                valueRange=self._range,
                fullWeight=None if self._clipping_norm else samples,
                clippingNorm=self._clipping_norm,
            )
            for key, message in sent.items()
        }
        round_request = replace(
            self._round_request, secure=SecureStage(identifier, steps, partial(self._check, stage))
        )
        if stage == Stage.COLLECT_MASKED_VECTORS:
            return round_request
        return replace(
            round_request, kind="keys", file=None, model=None, asks_for_score=False, configs={}
        )

    def _check(self, stage: str, arrays: Arrays) -> Arrays:
        if stage == Stage.COLLECT_MASKED_VECTORS:
            # Flower's factor, the update and its weight.
            layout = {name: (array.dtype, array.shape) for name, array in arrays.items()}
            fits = layout == {"masked": (np.dtype(np.uint32), (self._size + 2,))}
        else:
            fits = arrays.keys() == {"record"} and _REPLY_KEYS[stage] == set(
                reply_content(arrays).config_records[RECORD_KEY_CONFIGS]
            )
        if not fits:
            raise InputError(f"it is no answer to the {stage} stage of SecAgg+")
        return arrays
