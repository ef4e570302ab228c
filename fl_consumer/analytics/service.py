"""The analytics of an AnLF: it samples the load, forecasts it, and tells its subscribers."""

import asyncio
import time
from copy import copy
from itertools import count

from fl_consumer.analytics.events import EventSubscriptions
from fl_consumer.analytics.forecaster import Forecaster, load_forecasting
from fl_consumer.analytics.history import LoadHistory
from fl_consumer.analytics.nf_load import NfLoad
from fl_consumer.analytics.sources import NrfLoads, ReplayedLoads, Sample
from fl_consumer.anlf import Anlf
from fl_consumer.progress import Progress
from fl_consumer.settings import AnalyticsOptions
from nwdaf_ml.model import Model
from nwdaf_ml.task import AnyTask
from nwdaf_sbi.types.analytics import ANALYTICS_INFO, EVENTS_SUBSCRIPTION, NF_LOAD

_DEFAULT_PERIOD_S = 60


class Analytics:
    """Provides NF_LOAD analytics: samples the load at each period and updates the forecast."""

    def __init__(self, anlf: Anlf, options: AnalyticsOptions) -> None:
        self._nf = nf = anlf.nf
        self._options = options
        task = load_forecasting(anlf.task).settings
        self._window = task.window
        self._replay = ReplayedLoads(options.replay, task) if options.replay else None
        self._forecaster: Forecaster | None = None
        self._has_model = asyncio.Event()
        self._updating = asyncio.Lock()
        self._replayed = asyncio.Event()
        self._history_length = max(options.history, task.window)
        self.load = NfLoad(options.period_s or _DEFAULT_PERIOD_S, LoadHistory(self._history_length))
        self.subscriptions = EventSubscriptions(nf, self.load)
        anlf.registration.offer(ANALYTICS_INFO, full_version="1.3.5")
        anlf.registration.offer(EVENTS_SUBSCRIPTION, full_version="1.3.3")
        anlf.registration.describe(nwdafInfo={"eventIds": [NF_LOAD], "nwdafEvents": [NF_LOAD]})
        nf.background(self._play if self._replay else self._follow_nrf)

    async def use_model(self, task: AnyTask, model: Model, progress: Progress) -> None:
        period_s = self._options.period_s or model.info.get("period_s", _DEFAULT_PERIOD_S)
        if period_s != self.load.period_s:
            # The model cannot forecast from samples that were taken at another period.
            async with self._updating:
                self.load.period_s, self.load.forecast = period_s, None
                self.load.history = LoadHistory(self._history_length)
        self._forecaster = Forecaster(task, model, progress.metrics, self._options.tolerance)
        self._has_model.set()
        self._nf.spawn(self._start_predicting())

    async def stay(self, failure: str | None) -> None:
        """Keep serving after the last training, until a replay has run out."""
        if not failure:
            await self._replayed.wait()

    async def _start_predicting(self) -> None:
        await self._update()
        replayed = self._replay.names if self._replay else None
        self._nf.emit("analytics_ready", url=self._nf.api_root, replayed=replayed)

    async def _follow_nrf(self) -> None:
        await self._nf.wait_until_ready()
        nrf = NrfLoads(self._nf, self._options.nf_types)
        while True:
            began = time.monotonic()
            await self._update(await nrf.sample())
            await asyncio.sleep(began + self.load.period_s - time.monotonic())

    async def _play(self) -> None:
        """Once a model has arrived, load the first window as history and replay the rest."""
        assert self._replay and self._options.replay
        await self._has_model.wait()
        replay, period_s = self._replay, self.load.period_s
        await self._update(*map(replay.sample, range(self._window)))
        rows = (
            count(self._window) if self._options.replay.loop else range(self._window, replay.rows)
        )
        began = time.monotonic()
        for row in rows:
            await asyncio.sleep(began + period_s - time.monotonic())
            began = time.monotonic()
            await self._update(replay.sample(row % replay.rows))
        await asyncio.sleep(period_s)
        await self._nf.outbox.flush()
        self._replayed.set()

    async def _update(self, *samples: Sample) -> None:
        """Add samples, of which the last is current. History and forecast are replaced together."""
        async with self._updating:
            now = time.time()
            history = copy(self.load.history)
            forecast = None
            for age, sample in zip(range(len(samples) - 1, -1, -1), samples, strict=True):
                history.add(now - age * self.load.period_s, sample)
            if self._forecaster and history.nfs:
                # Not `host.compute`, where it would wait for another NF's training.
                forecast = await asyncio.to_thread(self._forecaster.forecast, history)
            self.load.history, self.load.forecast = history, forecast
            await self.subscriptions.review(now)
