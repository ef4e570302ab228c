"""A trainer that works on the NF's own data."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from nwdaf_ml.data import Samples, Split
from nwdaf_ml.model import Model
from nwdaf_ml.task import AnyTask, TrainingJob
from nwdaf_ml.training.own_data import Compute, OwnData
from nwdaf_ml.training.trainer import CannotContribute, LocalResult, RoundContext, Scope


class LocalTrainer:
    """A `Trainer` that runs the task on this NF's samples, off the event loop."""

    def __init__(
        self,
        data: OwnData,
        compute: Compute,
        usable: Callable[[Samples], Awaitable[Samples]] | None = None,
        refresh: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`usable` picks the samples that may be used now. `refresh` precedes each preparation."""
        self._refresh = refresh
        self._data = data
        self._compute = compute
        self._usable = usable

    async def prepare(self, training_id: str, task: AnyTask, scope: Scope) -> int:
        if self._refresh:
            await self._refresh()
        return len(await self._samples(task, "train"))

    async def statistics(self, context: RoundContext) -> LocalResult:
        samples = await self._samples(context.task, "train")
        arrays = await self._compute(lambda: context.task.statistics(samples))
        return LocalResult(len(samples), arrays)

    async def train(self, context: RoundContext, model: Model, job: TrainingJob) -> LocalResult:
        samples = await self._samples(context.task, "train")
        validation = None
        if context.wants_score:
            with suppress(CannotContribute):  # It can train all the same.
                validation = await self._samples(context.task, "validation")

        def run() -> LocalResult:
            sums = {} if validation is None else context.task.evaluate(model, validation)
            started = time.monotonic()
            result = context.task.train(model, samples, job)
            return LocalResult(
                len(samples),
                result.weights,
                result.metrics,
                sums,
                state=result.state,
                busy_s=time.monotonic() - started,
                implied_s=context.task.emulated_training_s,
            )

        return await self._compute(run)

    async def evaluate(self, context: RoundContext, model: Model) -> LocalResult:
        samples = await self._samples(context.task, "validation")
        sums = await self._compute(lambda: context.task.evaluate(model, samples))
        return LocalResult(len(samples), sums=sums)

    async def release(self, training_id: str) -> None:
        pass

    async def _samples(self, task: AnyTask, split: Split) -> Samples:
        samples = await self._data.samples(task, split)
        if self._usable:
            samples = await self._usable(samples)
        if not len(samples):
            raise CannotContribute(f"it has no {split} samples that it may use")
        return samples
