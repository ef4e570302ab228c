"""The work of each phase of an FL process. Each ends in one event for the machine in `process`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from nwdaf_ml.aggregation import Aggregator
from nwdaf_ml.compression import KEEP_ZEROS
from nwdaf_ml.model import Model
from nwdaf_ml.seeds import derive_seed
from nwdaf_ml.task import AnyTask
from nwdaf_sbi.models.model_files import ModelFiles
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_server.core.events import (
    Aggregated,
    Evaluated,
    Event,
    Failed,
    Initialised,
    Pruned,
    Selected,
    TooFewResults,
    Verified,
)
from nwdaf_server.core.fine_tuning import is_saturated, scheduled_round
from nwdaf_server.core.membership import Member, Members, active
from nwdaf_server.core.round import Clients, RoundRequest, RoundResult, RoundStats
from nwdaf_server.core.state import ProcessState
from nwdaf_server.core.stored_model import absent_clients, other_data
from nwdaf_server.privacy.noise import noised
from nwdaf_server.privacy.secure_round import SecureRound
from nwdaf_server.privacy.statistics import model_without_statistics
from nwdaf_server.privacy.stored_budget import StoredBudget
from nwdaf_server.selection import Candidate, choose_clients
from nwdaf_server.settings import MtlfOptions
from nwdaf_server.training import combining
from nwdaf_server.training.global_model import GlobalModels

RoundGate = Callable[[int], Awaitable[bool]]
"""Awaited before each round. It returns whether it held the round, so that things have changed."""


class Phases:
    def __init__(
        self,
        nf: NetworkFunction,
        options: MtlfOptions,
        task: AnyTask,
        clients: Clients,
        files: ModelFiles,
        gate: RoundGate | None,
        has_subscribers: Callable[[], bool],
    ) -> None:
        self._nf = nf
        self._options = options
        self._task = task
        self._clients = clients
        self._files = files
        self._gate = gate
        self._has_subscribers = has_subscribers
        self._budget = StoredBudget(nf.store)
        self._selection = options.selection.build() if options.selection else None
        self._models = GlobalModels(files, options.compression)

    async def perform(self, state: ProcessState) -> Event:
        work = {
            "verify": self._verify,
            "select": self._select,
            "initialise": self._initialise,
            "prune": self._prune,
            "train": self._train,
            "evaluate": self._evaluate,
        }
        return await work[state.phase](state)

    async def _verify(self, state: ProcessState) -> Event:
        def is_decided(members: Members) -> bool:
            if not self._has_subscribers():
                return True
            if len(active(members)) < self._clients.min_clients:
                return False
            return bool(other_data(state, members)) or not absent_clients(state, members)

        members = await self._clients.refresh_clients(
            state.members, state.round + 1, look_again=True, until=is_decided
        )
        needed = self._clients.min_clients
        return Verified(
            members, _too_few(members, needed) if len(active(members)) < needed else None
        )

    async def _select(self, state: ProcessState) -> Event:
        round = state.round + 1
        held = await self._gate(round) if self._gate else False
        started = time.time()
        members = await self._clients.refresh_clients(state.members, round, look_again=held)
        eligible = active(members)
        if len(eligible) < self._clients.min_clients:
            return Failed(members, _too_few(members, self._clients.min_clients))
        candidates = [self._candidate(key, member) for key, member in eligible.items()]
        seed = derive_seed(self._nf.settings.seed, "select", round, state.failed_attempts)
        cap = self._options.clients_per_round
        names = set(choose_clients(self._selection, cap, round, candidates, seed))
        if not names:
            return Failed(members, "the selection chose no client")
        chosen = tuple(key for key, member in eligible.items() if member.name in names)
        return Selected(members, chosen, started)

    async def _initialise(self, state: ProcessState) -> Event:
        members, statistics, stats = state.members, {}, RoundStats()
        seed = derive_seed(self._nf.settings.seed, "model", self._task.analytics_id)
        if self._options.differential_privacy:
            model = await self._nf.host.compute(model_without_statistics, self._task, seed)
            file, delta_history = await self._models.first(model, seed)
            return Initialised(members, file, stats, delta_history)
        # The standard has no such exchange, so only clients that know our members are asked.
        asked = [key for key, member in active(members).items() if member.knows_extensions]
        if self._task.needs_statistics and asked:
            round_request = RoundRequest("statistics", state.round_ind, state.round + 1)
            round_result = await self._clients.exchange(round_request, members, asked)
            members, stats = round_result.members, round_result.stats
            if len(round_result.results) < min(self._clients.min_clients, len(asked)):
                return TooFewResults(members, stats)
            statistics = await asyncio.to_thread(combining.summed_statistics, round_result)
        model = await self._nf.host.compute(self._task.initial_model, statistics, seed)
        if columns := self._task.input_names(model):
            self._nf.emit("model_inputs", analytics_id=self._task.analytics_id, columns=columns)
        file, delta_history = await self._models.first(model, seed)
        return Initialised(members, file, stats, delta_history)

    async def _prune(self, state: ProcessState) -> Event:
        assert state.model and self._options.compression
        reason = "saturated" if is_saturated(state, self._options) else "max_rounds"
        stats = await self._clients.stop(state.members, state.round_ind, reason)
        share = self._options.compression.prune
        file, delta_history = await self._models.pruned(state.model, state.delta_history, share)
        return Pruned(state.members, file, stats, delta_history, reason)

    async def _train(self, state: ProcessState) -> Event:
        assert state.model
        model, number = await self._global_model(state), scheduled_round(state, self._options)
        compression, privacy = self._options.compression, self._options.differential_privacy
        if privacy:
            await self._budget.check(privacy)
        # Made anew from the stored state, exactly as after a restart.
        stored = self._files.read(state.strategy) if state.strategy else None
        aggregator = Aggregator(self._options.strategy, stored)
        names = {state.members[key].name: key for key in state.chosen}
        configs = await asyncio.to_thread(
            aggregator.configure, number, model.weights, list(names), self._nf.settings.seed
        )
        if fine_tuning := state.pruned_after is not None:
            configs = {name: config | {KEEP_ZEROS: True} for name, config in configs.items()}
        schedule = (number, state.round_limit)
        round_request = RoundRequest(
            "train", state.round_ind, state.round + 1, schedule, state.model, model, configs
        )
        if compression:
            round_request = replace(
                round_request, delta_history=state.delta_history, coding=compression.coding
            )
        round_result = await self._updates(
            round_request, state.members, [names[n] for n in configs]
        )
        if len(round_result.results) < max(1, min(self._clients.min_clients, len(configs))):
            return TooFewResults(round_result.members, round_result.stats)
        privacy_loss = None
        if privacy:
            privacy_loss = await self._budget.spend(privacy)
            round_result = await self._nf.host.compute(noised, privacy, model.weights, round_result)
        weights, members = await combining.aggregated(aggregator, round_request, round_result)
        stats = replace(
            round_result.stats, clients=tuple(members[k].name for k in round_result.results)
        )
        strategy = await self._files.put(aggregator.state())
        file, delta_history = await self._models.next(
            state.model, state.delta_history, weights, keep_zeros=fine_tuning
        )
        return Aggregated(members, file, strategy, stats, delta_history, privacy_loss)

    async def _updates(
        self, round_request: RoundRequest, members: dict[str, Member], keys: list[str]
    ) -> RoundResult:
        if secure := self._options.secure_aggregation:
            privacy = self._options.differential_privacy
            return await SecureRound(self._clients, secure, privacy, round_request, members).run(
                keys
            )
        return await self._clients.exchange(round_request, members, keys)

    async def _evaluate(self, state: ProcessState) -> Event:
        model = await self._global_model(state)
        round_request = RoundRequest(
            "evaluate",
            state.round_ind,
            state.round,
            file=state.model,
            model=model,
            delta_history=state.delta_history,
        )
        round_result = await self._clients.exchange(round_request, state.members, state.chosen)
        scores = combining.scores(self._task, round_result)
        answered = tuple(round_result.members[key].name for key in round_result.results)
        return Evaluated(round_result.members, scores, answered, round_result.stats)

    async def _global_model(self, state: ProcessState) -> Model:
        assert state.model
        return await self._models.load(state.model)

    def _candidate(self, key: str, member: Member) -> Candidate:
        return Candidate(
            member.name,
            self._clients.profile_of(key) if self._selection else None,
            member.profile.load,
            member.samples,
            member.last_loss,
            member.last_seconds,
            member.last_round,
            member.misses,
        )


def _too_few(members: dict[str, Member], needed: int) -> str:
    reasons = [f"{each.name}: {each.left_out}" for each in members.values() if each.left_out]
    details = f" ({'; '.join(sorted(reasons)[:5])})" if reasons else ""
    return f"too few clients: {len(active(members))} of the {needed} needed{details}"
