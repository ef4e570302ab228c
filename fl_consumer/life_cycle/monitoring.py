"""Runs every held model on batches of inputs, and has the catalog act on what that shows."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import numpy as np

from fl_consumer.life_cycle.catalog import Catalog
from fl_consumer.life_cycle.choice import choose
from fl_consumer.life_cycle.held_model import Batch, HeldModel, Watched
from fl_consumer.life_cycle.messages import Budget
from fl_consumer.settings import LifeCycleOptions
from nwdaf_ml.two_sided import Values
from nwdaf_sbi.network_function import NetworkFunction


class Monitoring:
    """Its work is in threads, not in `host.compute`, where it would wait for an NF's training."""

    def __init__(self, nf: NetworkFunction, options: LifeCycleOptions, catalog: Catalog) -> None:
        self._nf = nf
        self._options = options
        self._catalog = catalog
        self._turn = asyncio.Lock()
        self._gathered: list[Values] = []
        self._latest: Values | None = None
        self._measured: Batch | None = None
        self._news = asyncio.Event()

    async def measurements(self) -> AsyncIterator[None]:
        """Yields whenever scores have been measured since it last did."""
        seen = None
        while True:
            while self._measured is seen:
                self._news.clear()
                await self._news.wait()
            seen = self._measured
            yield

    async def gather(self, inputs: Values) -> None:
        """Take any number of inputs, and judge each batch that they complete."""
        self._gathered += list(inputs)
        size = self._options.batch
        while len(self._gathered) >= size:
            batch, self._gathered = np.array(self._gathered[:size]), self._gathered[size:]
            await self.judge(batch)

    async def judge(self, inputs: Values) -> None:
        catalog = self._catalog
        async with self._turn:
            models = list({*catalog.learned.values(), *catalog.fallbacks, catalog.active})
            batch, passes = await asyncio.to_thread(self._watch, inputs, models)
            if self._needs_ground_truth(passes):
                await asyncio.to_thread(self._measure, passes)
                for model in catalog.models.values():
                    model.scores = model.findings = None
                self._measured = batch
                self._news.set()
            self._latest = inputs
            for each in passes:
                each.commit()
            catalog.review()
            found = {m.id: m.findings.wire() for m in catalog.models.values() if m.findings}
            self._nf.emit(
                "models_monitored",
                samples=len(inputs),
                active=catalog.active.id,
                drift_limit=self._options.drift_limit,
                findings=found,
            )

    async def judge_again(self) -> None:
        """For a model that has come since the last batch."""
        if self._latest is None:
            self._catalog.review()
        else:
            await self.judge(self._latest)

    async def calibrate(self, model: HeldModel, inputs: Values) -> None:
        """Take a model's reference, and its proxy's first fit, from inputs that it suits."""
        _, passes = await asyncio.to_thread(self._watch, inputs, [model])
        await asyncio.to_thread(self._measure, passes)
        model.reference = None
        passes[0].commit()
        model.scores = model.findings = None

    async def pick(self, budget: Budget) -> HeldModel:
        async with self._turn:
            # A larger payload has more fallbacks, which are measured only when somebody asks.
            sides = self._catalog.sides
            for model in self._catalog.options_for(budget):
                if self._measured and not model.is_learned and model.scores is None:
                    watched = await asyncio.to_thread(model.watch, sides, self._measured)
                    watched.measure(sides)
                    watched.commit()
            options, active = self._catalog.options_for(budget), self._catalog.active
            if self._catalog.held and active in options:
                return active
            return choose(options, active, self._options.margin)

    def _watch(self, inputs: Values, models: Sequence[HeldModel]) -> tuple[Batch, list[Watched]]:
        sides = self._catalog.sides
        batch = Batch(inputs, sides.features(inputs))
        passes = [model.watch(sides, batch) for model in models]
        for each in passes:
            each.raise_alarms(self._options.drift_limit, self._options.proxy_drop)
        return batch, passes

    def _measure(self, passes: Sequence[Watched]) -> None:
        for each in passes:
            each.measure(self._catalog.sides)

    def _needs_ground_truth(self, passes: Sequence[Watched]) -> bool:
        active = self._catalog.active
        return (
            self._options.measure == "always"
            or not active.is_learned
            or any(each.model.scores is None for each in passes)
            or any(each.findings.alarms for each in passes if each.model is active)
        )
