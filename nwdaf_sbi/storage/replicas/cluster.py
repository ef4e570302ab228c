"""Coordinating an NF's replicas through PostgreSQL and Redis."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from nwdaf_sbi.errors import Unavailable
from nwdaf_sbi.security.secrets import new_secret
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.storage.replicas import Replicas, Work
from nwdaf_sbi.storage.replicas.bus import Bus
from nwdaf_sbi.storage.replicas.leases import Lease, Leases
from nwdaf_sbi.storage.replicas.shared_store import SharedStore
from nwdaf_sbi.storage.store import VersionConflict

_PRESENCE = "replica/"
_LONGEST_PERIOD_S = 0.5
_TICK_S = 1


class Cluster(Replicas):
    """One replica. In a storage outage its work stops, and later resumes as after a restart."""

    shared = True

    def __init__(self, store: SharedStore, settings: NfSettings, emit: Callable[..., None]) -> None:
        super().__init__()
        self._store = store
        self._emit = emit
        self._leases = Leases(store.reader, settings.name, settings.lease_s)
        self._period_s = min(settings.lease_s / 10, _LONGEST_PERIOD_S)
        self._bus = None
        if settings.redis_url:
            # Channels are not bound to a Redis database, and two deployments may share a name.
            channel = store.constant("channel", lambda: f"nwdaf-fl/{new_secret()}")
            self._bus = Bus(settings.redis_url, channel, settings.lease_s)
        self._outage: str | None = "this replica is starting"
        self._check_now = asyncio.Event()

    @property
    def available(self) -> bool:
        return self._outage is None

    async def run(self, on_available: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as group:
            if self._bus:
                group.create_task(self._bus.listen(self._on_message, self._on_subscription))
            group.create_task(self.run_exclusively(_PRESENCE + new_secret()[-8:], _forever))
            group.create_task(self._watch_storage(on_available))

    def broadcast_to_others(self, topic: str, *values: Any) -> None:
        if self._bus:
            self._refuse_in_outage()
            try:
                self._bus.publish(topic, *values)
            except Unavailable as error:
                # Each further request would wait for a frozen Redis, and stop the event loop.
                self._suspend(error)
                raise

    async def run_exclusively(self, name: str, work: Work) -> None:
        while True:
            with self._leases.request(name) as lease:
                self._check_now.set()
                await lease.won.wait()
                with suppress(Unavailable, VersionConflict):
                    return await self._while_held(lease, work)
            await asyncio.sleep(self._period_s)

    def admit(self) -> None:
        self._refuse_in_outage()
        self._store.catch_up()

    def check_lease(self) -> None:
        self._store.check_lease()

    def leave(self) -> bool:
        self._outage = "this replica is stopping"
        with suppress(Unavailable):
            return not any(name.startswith(_PRESENCE) for name in self._leases.release())
        return False

    async def _while_held(self, lease: Lease, work: Work) -> None:
        context = copy_context()
        context.run(self._store.lease.set, lease)
        working = asyncio.create_task(work(), context=context)
        losing = asyncio.create_task(lease.lost.wait())
        self._emit("lease_taken", lease=lease.name)
        try:
            await asyncio.wait([working, losing], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                lease.check()
            working.result()
        except (Unavailable, VersionConflict):
            self._emit("lease_lost", lease=lease.name)
            raise
        finally:
            working.cancel()
            losing.cancel()

    async def _watch_storage(self, on_available: Callable[[], None]) -> None:
        tick_at = 0.0
        while True:
            self._check_now.clear()
            try:
                await self._check_bus()
                await self._leases.refresh()
                if self._outage:
                    self._outage = None
                    self._emit("storage_available")
                    on_available()
                if time.monotonic() >= tick_at:
                    tick_at = time.monotonic() + _TICK_S
                    self._store.catch_up()
                    for listener in self.on_tick:
                        listener()
            except Unavailable as error:
                self._suspend(error)
            # Python 3.11's `wait_for` would drop a cancellation that arrives with the event.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._period_s):
                    await self._check_now.wait()

    async def _check_bus(self) -> None:
        if self._bus:
            await asyncio.to_thread(self._bus.publish, "alive")
            if not self._bus.subscribed:
                raise Unavailable("Redis is unavailable", "there is no subscription yet")

    def _on_subscription(self) -> None:
        if self._bus and self._bus.subscribed:
            self._check_now.set()
        elif self.available:
            self._suspend(Unavailable("Redis is unavailable", "the subscription has broken"))

    def _suspend(self, error: Unavailable) -> None:
        self._leases.lose_all()
        if self._outage != str(error):
            self._outage = str(error)
            self._emit("storage_unavailable", reason=self._outage, cause=error.cause)

    def _refuse_in_outage(self) -> None:
        if self._outage:
            raise Unavailable(self._outage)

    def _on_message(self, topic: str, *values: Any) -> None:
        try:
            self._dispatch(topic, *values)
        except Unavailable as error:
            self._suspend(error)
        except Exception:
            # A bad message from another replica must not stop this one.
            logging.getLogger("nwdaf_fl").exception("a replica's message on %s failed", topic)


async def _forever() -> None:
    await asyncio.Event().wait()
