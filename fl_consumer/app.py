"""Wires the consumer together."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastapi import FastAPI

from fl_consumer.anlf import Anlf
from fl_consumer.api import analytics, life_cycle, monitor, provision
from fl_consumer.life_cycle.service import LifeCycle
from fl_consumer.procedure import Procedure
from fl_consumer.settings import ConsumerSettings
from fl_consumer.subscription import ProvisionError
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.app import build_app
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import serving
from nwdaf_sbi.network_function import NetworkFunction

ROUTERS = (analytics.info, analytics.events, life_cycle.router, monitor.router, provision.callbacks)


def create_app(
    settings: ConsumerSettings,
    host: Host | None = None,
    start: Callable[[], Awaitable[object]] | None = None,
) -> FastAPI:
    """A consumer that follows its settings. It subscribes once `start`, if given, has returned."""
    app = _anlf_app(settings, host)
    procedure = app.state.procedure = Procedure(app.state.anlf, settings, start)
    app.state.replace_data = lambda data: procedure.data.replace(app.state.anlf.task, data)
    if settings.analytics:
        from fl_consumer.analytics.service import Analytics  # It loads torch.

        app.state.analytics = Analytics(app.state.anlf, settings.analytics)
        procedure.on_model.append(app.state.analytics.use_model)
        procedure.stay = app.state.analytics.stay
    if settings.life_cycle:
        app.state.life_cycle = LifeCycle(app.state.anlf, settings, procedure.data)
        procedure.on_model.append(app.state.life_cycle.use_model)
        procedure.scores_in_use = app.state.life_cycle.scores_in_use
        procedure.stay = app.state.life_cycle.stay
    return app


@asynccontextmanager
async def connect(nrf: str, *, timeout_s: float = 10, **settings: Any) -> AsyncIterator[Anlf]:
    """Join the core of the NRF at this URL, as an AnLF that your own code drives.

    Further keywords are a consumer's settings, such as `task` or `security`. Leaving the block
    unsubscribes and deregisters.
    """
    with (
        TemporaryDirectory() as folder,
        reserve_port(settings.get("host", "127.0.0.1")) as holder,
    ):
        defaults = {"nrf": nrf, "port": holder.getsockname()[1], "state_dir": Path(folder)}
        app = _anlf_app(ConsumerSettings.model_validate(defaults | settings), None)
        async with serving(app):
            anlf: Anlf = app.state.anlf
            try:
                await asyncio.wait_for(anlf.nf.wait_until_ready(), timeout_s)
            except TimeoutError:
                raise ProvisionError(f"cannot register at the NRF {nrf}") from None
            try:
                yield anlf
            finally:
                await anlf.nf.outbox.flush()
                anlf.close()
                await anlf.nf.outbox.flush()


def _anlf_app(settings: ConsumerSettings, host: Host | None) -> FastAPI:
    nf = NetworkFunction("NWDAF", settings, host)
    app = build_app(nf, "Consumer NWDAF", ROUTERS)
    app.state.anlf = Anlf(nf, settings.task.build())
    app.state.analytics = app.state.life_cycle = None
    return app
