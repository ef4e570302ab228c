"""What lets several processes be one NF. A single process on SQLite loads only this file."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from nwdaf_sbi.errors import Unavailable

Work = Callable[[], Coroutine[Any, Any, None]]


class Replicas:
    """An NF's only process. `Cluster` is the same for an NF on PostgreSQL."""

    shared = False
    """Whether the storage is a server, which other processes may write to and which may be down."""

    def __init__(self) -> None:
        self._listeners: dict[str, Callable[..., None]] = {}
        self.on_tick: list[Callable[[], None]] = []
        """With shared storage, called every second or so, to make up for any lost hint."""

    def listen(self, topic: str, listener: Callable[..., None]) -> None:
        self._listeners[topic] = listener

    def tell(self, topic: str, *values: Any) -> None:
        """Call the topic's listener in every replica, this one first. The values must be JSON."""
        self._hear(topic, *values)
        self.tell_others(topic, *values)

    def tell_others(self, topic: str, *values: Any) -> None:
        """Raises `Unavailable` if they cannot be told."""

    def hint(self, topic: str, *values: Any) -> None:
        """`tell` of something that is stored, and that the others would soon find anyway."""
        with suppress(Unavailable):
            self.tell(topic, *values)

    async def alone(self, name: str, work: Work) -> None:
        """Run `work` in one replica at a time. It may be cancelled and begun again at any await."""
        await work()

    def admit(self) -> None:
        """Before a request: raise `Unavailable`, or see all that any replica has acknowledged."""

    def check_lease(self) -> None:
        """Raise `Unavailable` inside work that has lost its right to run `alone`."""

    def leave(self) -> bool:
        """Hand all work over, and return whether this was the last replica."""
        return True

    def _hear(self, topic: str, *values: Any) -> None:
        if listener := self._listeners.get(topic):
            listener(*values)
