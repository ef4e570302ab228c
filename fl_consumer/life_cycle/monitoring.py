"""Runs every held model on batches of inputs, and has the catalog act on what that shows."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import numpy as np

from fl_consumer.life_cycle.catalog import Catalog
from fl_consumer.life_cycle.choice import choose
from fl_consumer.life_cycle.held_model import Batch, HeldModel, Observation
from fl_consumer.life_cycle.messages import Budget
from fl_consumer.settings import LifeCycleOptions
from nwdaf_ml.two_sided import Values
from nwdaf_sbi.network_function import NetworkFunction


class PerformanceMonitoring:
    """Scores the held models on batches of inputs, and then lets the catalog choose.

    It uses its own threads, because `host.compute` would make it wait for an NF's training.
    """

    def __init__(self, nf: NetworkFunction, options: LifeCycleOptions, catalog: Catalog) -> None:
        self._nf = nf
        self._options = options
        self._catalog = catalog
        self._lock = asyncio.Lock()
        self._gathered: list[Values] = []
        self._latest: Values | None = None
        self._measured: Batch | None = None
        self._new_scores = asyncio.Event()

    async def measurements(self) -> AsyncIterator[None]:
        """Yields whenever scores have been measured since it last did."""
        seen = None
        while True:
            while self._measured is seen:
                self._new_scores.clear()
                await self._new_scores.wait()
            seen = self._measured
            yield

    async def gather(self, inputs: Values) -> None:
        """Take any number of inputs, and evaluate each batch that they complete."""
        self._gathered += list(inputs)
        size = self._options.batch
        while len(self._gathered) >= size:
            batch = np.array(self._gathered[:size])
            self._gathered = self._gathered[size:]
            await self.evaluate(batch)

    async def evaluate(self, inputs: Values) -> None:
        catalog = self._catalog
        async with self._lock:
            models = list({*catalog.learned.values(), *catalog.fallbacks, catalog.active})
            batch, observations = await asyncio.to_thread(self._observe, inputs, models)
            if self._needs_ground_truth(observations):
                await asyncio.to_thread(self._measure, observations)
                for model in catalog.models.values():
                    model.scores = model.findings = None
                self._measured = batch
                self._new_scores.set()
            self._latest = inputs
            for each in observations:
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

    async def evaluate_again(self) -> None:
        """Repeat the last batch, to include a model that has arrived since."""
        if self._latest is None:
            self._catalog.review()
        else:
            await self.evaluate(self._latest)

    async def calibrate(self, model: HeldModel, inputs: Values) -> None:
        """Take a model's reference, and its proxy's first fit, from inputs that it suits."""
        _, observations = await asyncio.to_thread(self._observe, inputs, [model])
        await asyncio.to_thread(self._measure, observations)
        model.reference = None
        observations[0].commit()
        model.scores = model.findings = None

    async def pick(self, budget: Budget) -> HeldModel:
        async with self._lock:
            # A larger payload has more fallbacks, which are measured only when somebody asks.
            sides = self._catalog.sides
            for model in self._catalog.options_for(budget):
                if self._measured and not model.is_learned and model.scores is None:
                    observation = await asyncio.to_thread(model.observe, sides, self._measured)
                    observation.measure(sides)
                    observation.commit()
            options, active = self._catalog.options_for(budget), self._catalog.active
            if self._catalog.held and active in options:
                return active
            return choose(options, active, self._options.margin)

    def _observe(
        self, inputs: Values, models: Sequence[HeldModel]
    ) -> tuple[Batch, list[Observation]]:
        sides = self._catalog.sides
        batch = Batch(inputs, sides.features(inputs))
        observations = [model.observe(sides, batch) for model in models]
        for each in observations:
            each.raise_alarms(self._options.drift_limit, self._options.proxy_drop)
        return batch, observations

    def _measure(self, observations: Sequence[Observation]) -> None:
        for each in observations:
            each.measure(self._catalog.sides)

    def _needs_ground_truth(self, observations: Sequence[Observation]) -> bool:
        active = self._catalog.active
        return (
            self._options.measure == "always"
            or not active.is_learned
            or any(each.model.scores is None for each in observations)
            or any(each.findings.alarms for each in observations if each.model is active)
        )
