"""The FL clients of one process: finding, preparing, asking and dropping them."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import orjson
from pydantic import ValidationError

from nwdaf_ml.task import AnyTask
from nwdaf_sbi.http.client import PeerError
from nwdaf_sbi.models.model_files import ModelFiles
from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.discovery import Peer
from nwdaf_sbi.storage.store import Transaction
from nwdaf_sbi.types.common import SbiModel, TimeWindow
from nwdaf_sbi.types.nrf import MlAnalyticsInfo, MlModelInterInfo
from nwdaf_sbi.types.provision import EventFilter
from nwdaf_sbi.types.training import NwdafMLModelTrainNotif
from nwdaf_sbi.types.vendor import COMPRESSION, SECURE_AGGREGATION, Participation
from nwdaf_server.clients.discovery import ClientDirectory
from nwdaf_server.clients.exchange_runner import MAX_PARALLEL, ExchangeRunner
from nwdaf_server.clients.interface import Condition
from nwdaf_server.clients.requests import TrainingRequests
from nwdaf_server.core.membership import (
    FORGOTTEN,
    UNREACHABLE,
    Member,
    Members,
    active,
    after_miss,
    after_result,
    leave_out,
    to_prepare,
    with_profiles,
)
from nwdaf_server.core.round import RoundRequest, RoundResult, RoundStats
from nwdaf_server.settings import ClientRules

_GONE = "the NRF no longer lists it"
_LOOK_AGAIN_S = 0.5
_NRF_TIMEOUT_S = 5


def wanted_profile(
    nf: NetworkFunction,
    role: str,
    analytics_id: str,
    event_filter: EventFilter,
    period: TimeWindow | None,
) -> MlAnalyticsInfo:
    """What an FL client's or server's profile must offer for a request."""
    return MlAnalyticsInfo(
        mlAnalyticsIds=[analytics_id],
        flCapabilityType=role,
        trackingAreaList=event_filter.networkArea.tais if event_filter.networkArea else None,
        snssaiList=event_filter.snssais,
        flTimeInterval=period,
        mlModelInterInfo=MlModelInterInfo(vendorList=[nf.settings.vendor_id]),
    )


class RemoteClients:
    """The `Clients` of a process that trains on other NWDAFs, over Nnwdaf_MLModelTraining."""

    def __init__(
        self,
        nf: NetworkFunction,
        rules: ClientRules,
        directory: ClientDirectory,
        ml_corre_id: str,
        task: AnyTask,
        files: ModelFiles,
        event_filter: EventFilter,
        period: TimeWindow | None = None,
    ) -> None:
        self._nf = nf
        self._rules = rules
        self._directory = directory
        self._analytics_id = task.analytics_id
        self._wanted = wanted_profile(nf, "FL_CLIENT", task.analytics_id, event_filter, period)
        self._emit = partial(nf.emit, process=ml_corre_id)
        self.requests = TrainingRequests(nf, rules, ml_corre_id, task, event_filter, period, files)
        self.min_clients = rules.min_clients
        self._peers: dict[str, Peer] = {}
        self._seen_changes = -1
        self._leaving: dict[str, str] = {}
        self._running: ExchangeRunner | None = None
        self._only: str | None = None

    def make_generic(self, trainer: str) -> None:
        """Plain training by one NWDAF: the same service without `mlCorreId` (TS 29.520)."""
        self._only = trainer
        self.min_clients = 1
        self.requests.sends_ml_corre_id = False

    async def refresh_clients(
        self, members: Members, round: int, *, look_again: bool, until: Condition | None = None
    ) -> dict[str, Member]:
        give_up = time.monotonic() + self._rules.wait_for_clients_s
        while True:
            # In this order, so that a client that left and has a new address can rejoin at once.
            before = members
            members = self._without_leavers(dict(members), round)
            members = await self._rediscovered(members, look_again)
            # First, so that no unsubscription is queued behind a fresh subscription.
            self._record_changes(before, members, round)
            before = members
            members = members | await self._prepared(members, round)
            self._record_changes(before, members, round)
            enough = until(members) if until else len(active(members)) >= self.min_clients
            if enough or time.monotonic() >= give_up:
                return members
            await asyncio.sleep(_LOOK_AGAIN_S)
            look_again = True

    async def exchange(
        self, round_request: RoundRequest, members: Members, chosen: Sequence[str]
    ) -> RoundResult:
        wanted = set(chosen)
        asked = {key: member for key, member in active(members).items() if key in wanted}
        runner = ExchangeRunner(
            self._nf, self._rules, self.requests, round_request, asked, self._emit
        )
        self._running = runner
        lose = partial(runner.lose, reason=_GONE)
        self._directory.listeners.add(lose)
        try:
            for client, reason in self._leaving.items():
                runner.lose(client, reason)
            results, missed, stats = await runner.run()
        finally:
            self._running = None
            self._directory.listeners.discard(lose)
        self._leaving |= runner.leaving
        updated, rests_until = dict(members), round_request.round + self._rules.rest_rounds
        for key, reason in missed.items():
            updated[key] = after_miss(members[key], reason, self._rules.max_misses, rests_until)
        for key in results:
            updated[key] = after_result(members[key], round_request.kind, runner.seconds[key])
            if round_request.file and COMPRESSION in members[key].features:
                updated[key] = replace(updated[key], holds=round_request.file.model_id)
        updated = self._without_leavers(updated, round_request.round)
        self._record_changes(members, updated, round_request.round)
        return RoundResult(updated, results, stats)

    async def stop(
        self, members: Members, round_ind: int, sequence: int, reason: str
    ) -> RoundStats:
        patch = orjson.dumps(self.requests.skip_patch(round_ind, sequence, reason).wire())
        slots, told = asyncio.Semaphore(MAX_PARALLEL), active(members).values()

        async def tell(member: Member) -> None:
            # The next exchange finds out about a client that does not listen.
            with suppress(PeerError, TimeoutError):
                async with slots, asyncio.timeout(self._rules.round_deadline_s):
                    await self.requests.patch(member, patch)

        await asyncio.gather(*map(tell, told))
        return RoundStats(bytes_down=len(patch) * len(told))

    def profile_of(self, client: str) -> dict[str, Any] | None:
        return self._peers[client].profile.wire() if client in self._peers else None

    def release(self, transaction: Transaction, members: Members, model: StoredFile | None) -> None:
        self._seen_changes, self._leaving = -1, {}
        for member in members.values():
            self.requests.unsubscribe(transaction, member, model)

    def on_notification(self, client: str, notif: NwdafMLModelTrainNotif, size: int) -> None:
        """A result outside an exchange is late, or will be asked for again."""
        if self._running:
            self._running.on_notification(client, notif, size)
        if notif.termTrainReq:
            self._leaving[client] = f"it asked to leave: {notif.termTrainReq}"
            if self._running:
                self._running.lose(client, self._leaving[client])

    async def _rediscovered(self, members: Members, look_again: bool) -> dict[str, Member]:
        directory = self._directory
        # Changes from before the status subscription became active were never reported.
        changes = directory.changes + directory.watch.active
        changed = look_again or changes != self._seen_changes
        if changed or not directory.watch.active:
            # Training carries on with the known clients while the NRF is down.
            with suppress(PeerError, TimeoutError):
                async with asyncio.timeout(_NRF_TIMEOUT_S if members else None):
                    peers = await directory.find(self._analytics_id, fresh=changed)
                peers = [peer for peer in peers if self._only in (None, peer.name, peer.id)]
                self._seen_changes, self._peers = changes, {peer.id: peer for peer in peers}
                return with_profiles(members, directory.profiles(peers, self._wanted))
        return dict(members)

    def _without_leavers(self, members: dict[str, Member], round: int) -> dict[str, Member]:
        leaving, self._leaving = self._leaving, {}
        rests_until = round + self._rules.rest_rounds
        return members | {
            key: leave_out(members[key], reason, rests_until)
            for key, reason in leaving.items()
            if key in members
        }

    async def _prepared(self, members: Members, round: int) -> dict[str, Member]:
        slots = asyncio.Semaphore(MAX_PARALLEL)

        async def prepare(member: Member) -> Member:
            async with slots:
                return await self._prepare(member, round + self._rules.rest_rounds)

        newcomers = to_prepare(members, round)
        if newcomers:
            with self._nf.store.transaction() as transaction:
                for member in newcomers.values():
                    transaction.clear_queue(self.requests.queue(member))
        prepared = await asyncio.gather(*map(prepare, newcomers.values()))
        return dict(zip(newcomers, prepared, strict=True))

    async def _prepare(self, member: Member, rests_until: int) -> Member:
        try:
            async with asyncio.timeout(max(self._rules.round_deadline_s, _NRF_TIMEOUT_S)):
                reply = await self.requests.prepare(member)
            joined = self._nf.vendor.read(reply.parse(SbiModel), Participation)
            offered, taken = self._rules.features, (joined and joined.features) or ()
            member = replace(
                member,
                subscription=reply.location,
                left_out=None,
                knows_extensions=joined is not None,
                features=tuple(feature for feature in offered if feature in taken),
                holds=None,
                samples=joined.numSamples if joined else None,
                data_version=(joined and joined.dataVersion) or "",
            )
            if SECURE_AGGREGATION in offered and SECURE_AGGREGATION not in taken:
                with self._nf.store.transaction() as transaction:
                    self.requests.unsubscribe(transaction, member, None)
                return leave_out(member, "it cannot do secure aggregation", rests_until)
            return member
        except (TimeoutError, ValidationError):
            return leave_out(member, "no usable answer to the preparation", rests_until)
        except PeerError as error:
            if error.reply is None:
                return leave_out(member, UNREACHABLE)
            problem = error.reply.problem
            return leave_out(member, f"declined: {problem.detail or error}", rests_until)

    def _record_changes(self, before: Members, after: Members, round: int) -> None:
        """Record who joined or was left out, and end the subscriptions of those dropped."""
        for key in sorted(before.keys() | after.keys()):
            old, new = before.get(key), after.get(key)
            if old is new:
                continue
            reason = new.left_out if new else _GONE
            member = new or before[key]
            if new and new.subscription and not (old and old.subscription):
                self._emit("client_joined", round=round, client=new.name, samples=new.samples)
            elif reason and reason != (old and old.left_out):
                self._emit("client_left_out", round=round, client=member.name, reason=reason)
            if old and old.subscription and reason not in (None, UNREACHABLE, FORGOTTEN):
                with self._nf.store.transaction() as transaction:
                    self.requests.unsubscribe(transaction, old, None)
