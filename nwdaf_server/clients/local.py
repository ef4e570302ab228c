"""Training without FL, on data that the MTLF may collect."""

from collections.abc import Sequence
from dataclasses import replace

from nwdaf_ml.model import decode_arrays, encode_arrays
from nwdaf_ml.seeds import derive_seed
from nwdaf_ml.task import AnyTask, TrainingJob
from nwdaf_ml.training.trainer import Trainer, Work
from nwdaf_sbi.models.model_files import ModelFiles, StoredFile
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Transaction
from nwdaf_sbi.types.vendor import ExchangeReport
from nwdaf_server.core.membership import Listing, Member, Members
from nwdaf_server.core.round import Answer, Collected, Condition, Order, Tally


class LocalCohort:
    """A cohort whose one member is the MTLF itself."""

    min_clients = 1

    def __init__(
        self, nf: NetworkFunction, process: str, task: AnyTask, trainer: Trainer, files: ModelFiles
    ) -> None:
        self._nf = nf
        self._process = process
        self._task = task
        self._trainer = trainer
        self._files = files

    async def enlist(
        self, members: Members, round: int, *, look_again: bool, until: Condition | None = None
    ) -> dict[str, Member]:
        nf = self._nf
        samples = await self._trainer.prepare(self._process, self._task, {})
        listing = Listing(nf.id, nf.name, nf.api_root, "")
        itself = Member(listing, "local", knows_extensions=True, samples=samples)
        return dict(members) or {nf.id: itself}

    async def exchange(self, order: Order, members: Members, chosen: Sequence[str]) -> Collected:
        nf, member = self._nf, members[self._nf.id]
        work = Work(self._process, order.round_ind, self._task)
        if order.model is None:
            result = await self._trainer.statistics(work)
        elif order.kind == "evaluate":
            result = await self._trainer.evaluate(work, order.model)
        else:
            state = decode_arrays(self._files.read(member.kept_state)) if member.kept_state else {}
            seed = derive_seed(nf.settings.seed, "train", nf.name, order.schedule[0])
            job = TrainingJob(*order.schedule, seed, order.configs[nf.name], state)
            try:
                result = await self._trainer.train(work, order.model, job)
            finally:
                job.cancelled.set()
            member = replace(member, kept_state=await self._files.put(encode_arrays(result.state)))
        report = ExchangeReport(numSamples=result.samples, metrics=result.metrics, sums=result.sums)
        return Collected({nf.id: member}, {nf.id: Answer(report, result.arrays.copy)}, Tally())

    async def stop(self, members: Members, round_ind: int, reason: str) -> Tally:
        return Tally()

    def profile_of(self, client: str) -> None:
        return None

    def release(self, transaction: Transaction, members: Members, model: StoredFile | None) -> None:
        pass
