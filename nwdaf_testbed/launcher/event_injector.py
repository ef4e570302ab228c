"""Makes a scenario's events happen."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from nwdaf_testbed.launcher.core import Core
from nwdaf_testbed.launcher.event_feed import LAUNCHER, Event, EventFeed
from nwdaf_testbed.scenario.schema import EventEntry


class EventInjector:
    def __init__(self, core: Core, feed: EventFeed) -> None:
        self._core = core
        self._feed = feed
        self._one_at_a_time = asyncio.Lock()
        self._withdrawn: Counter[str] = Counter()
        self._finished: set[str] = set()
        feed.listeners.append(self._on_event)

    async def inject(self, events: Iterable[EventEntry]) -> None:
        """Return when all have taken effect."""
        async with self._one_at_a_time:
            for event in events:
                # Joining needs an absent NF, restarting takes either, and the rest a running one.
                running = event.nf in self._core.running
                applies = event.action == "restart" or running != (event.action == "join")
                fields = event.model_dump(mode="json", exclude_defaults=True, exclude={"nf"})
                self._feed.emit("strike", target=event.nf, applies=applies, **fields)
                if applies:
                    await self._apply(event)

    async def _apply(self, event: EventEntry) -> None:
        core, name = self._core, event.nf
        match event.action:
            case "join":
                core.move(name)
                await self._start({name})
            case "crash":
                # Only a strike by hand can find an NF that shares its process.
                await self._start(await core.kill(name) - {name})
            case "restart":
                await self._start(await core.kill(name) | {name})
            case "leave":
                core.running.discard(name)
                await self._command(name, "leave", "stopped")
            case "stall":
                await self._command(
                    name, "stall", "fault_armed", seconds=event.seconds, rounds=event.rounds
                )
            case "corrupt":
                await self._command(
                    name, "corrupt", "fault_armed", how=event.how, rounds=event.rounds
                )
            case "drift":
                core.nfs[name].settings |= {"data": event.data, "share": None}
                await self._command(name, "drift", "data_ready", data=event.data)
            case "withdraw_consent":
                await self._withdraw_consent(name, event.users)
            case "stop":
                self._feed.catch_up()
                if name not in self._finished:
                    await self._command(name, "stop", "finished")

    async def _start(self, names: set[str]) -> None:
        core = self._core
        if "nrf" in core.running or "nrf" in names or "nrf" not in core.nfs:
            await core.start(sorted(names))
            return
        # With the NRF down nobody can register.
        started = [self._feed.expect(name, "started") for name in names]
        await core.launch(core.nfs[name] for name in sorted(names))
        await asyncio.gather(*started)

    async def _withdraw_consent(self, name: str, users: int | None) -> None:
        remaining = self._core.nfs[name].settings["supis"][self._withdrawn[name] :]
        supis = remaining[:users]
        self._withdrawn[name] += len(supis)
        # The UDM that starts next must know it too.
        self._core.nfs["udm"].settings["consent"] |= dict.fromkeys(supis, False)
        if "udm" in self._core.running:
            await self._command("udm", "withdraw_consent", "consent_withdrawn", supis=supis)

    async def _command(self, name: str, command: str, answer: str, **arguments: object) -> None:
        endings = [self._feed.expect(name, answer), self._feed.expect(LAUNCHER, "process_died")]
        self._core.tell(name, command, **arguments)
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)

    def _on_event(self, event: Event) -> None:
        if event["event"] == "finished":
            self._finished.add(event["nf"])
