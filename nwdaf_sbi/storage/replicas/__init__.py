"""Running one NF as several replicas. An NF on SQLite needs only this file."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from nwdaf_sbi.errors import Unavailable

Work = Callable[[], Coroutine[Any, Any, None]]


class Replicas:
    """Coordinates an NF's replicas. This class is for a single one, and `Cluster` for several."""

    shared = False
    """Whether the storage is a server, which other processes may write to and which may be down."""

    def __init__(self) -> None:
        self._listeners: dict[str, Callable[..., None]] = {}
        self.on_tick: list[Callable[[], None]] = []
        """With shared storage, called every second or so, to make up for lost broadcasts."""

    def listen(self, topic: str, listener: Callable[..., None]) -> None:
        self._listeners[topic] = listener

    def broadcast(self, topic: str, *values: Any) -> None:
        """Call the topic's listener in every replica, this one first. The values must be JSON."""
        self._dispatch(topic, *values)
        self.broadcast_to_others(topic, *values)

    def broadcast_to_others(self, topic: str, *values: Any) -> None:
        """Raises `Unavailable` if the message cannot be sent."""

    def try_broadcast(self, topic: str, *values: Any) -> None:
        """Broadcast, ignoring an outage. For stored changes, which the others will find anyway."""
        with suppress(Unavailable):
            self.broadcast(topic, *values)

    async def run_exclusively(self, name: str, work: Work) -> None:
        """Run `work` in one replica at a time. It may be cancelled and restarted at any await."""
        await work()

    def admit(self) -> None:
        """Before a request: load the other replicas' changes. Raises `Unavailable` in an outage."""

    def check_lease(self) -> None:
        """Raise `Unavailable` if the current task runs under a lease that has ended."""

    def leave(self) -> bool:
        """Hand all work over, and return whether this was the last replica."""
        return True

    def _dispatch(self, topic: str, *values: Any) -> None:
        if listener := self._listeners.get(topic):
            listener(*values)
