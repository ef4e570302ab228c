"""What an FL process needs of those who hold the data."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from nwdaf_sbi.models.stored_file import StoredFile
from nwdaf_sbi.storage.store import Transaction
from nwdaf_server.core.membership import Member, Members
from nwdaf_server.core.round import RoundRequest, RoundResult, RoundStats

Condition = Callable[[Members], bool]


class Clients(Protocol):
    """The I/O with the members of one process: remote FL clients, or the MTLF's own data."""

    @property
    def min_clients(self) -> int: ...

    async def refresh_clients(
        self, members: Members, round: int, *, look_again: bool, until: Condition | None = None
    ) -> dict[str, Member]:
        """Update the membership, waiting a bounded time for `until`, or else `min_clients`."""

    async def exchange(
        self, round_request: RoundRequest, members: Members, chosen: Sequence[str]
    ) -> RoundResult: ...

    async def stop(
        self, members: Members, round_ind: int, sequence: int, reason: str
    ) -> RoundStats:
        """Tell the members that training has stopped, and that they are to send no more."""

    def profile_of(self, client: str) -> dict[str, Any] | None: ...

    def release(self, transaction: Transaction, members: Members, model: StoredFile | None) -> None:
        """Tell the members that the process has ended."""
