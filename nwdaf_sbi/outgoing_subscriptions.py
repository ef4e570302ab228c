"""Subscriptions that this NF makes at other NFs (TS 29.501 clause 4.6.2.2)."""

from pydantic import BaseModel

from nwdaf_sbi.http.client import Access, Reply
from nwdaf_sbi.http.idempotency import idempotency_header
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.storage.store import Message, Transaction
from nwdaf_sbi.types.common import SbiModel


class OutgoingSubscription(BaseModel):
    """What it takes to change or end a subscription at a peer. It can be stored."""

    url: str
    access: Access | None

    async def unsubscribe(self, nf: NetworkFunction) -> None:
        """Try once, now."""
        await nf.client.call("DELETE", self.url, access=self.access)

    def queue_unsubscribe(self, transaction: Transaction, queue: str) -> None:
        """Leave it to the outbox, which retries, also after a restart."""
        transaction.send(queue, Message(method="DELETE", url=self.url, access=self.access))


async def subscribe(
    nf: NetworkFunction,
    api_root: str,
    access: Access,
    body: SbiModel,
    *,
    idempotency_key: str,
    path: str = "v1/subscriptions",
    timeout_s: float = 30,
) -> tuple[OutgoingSubscription, Reply]:
    """Create a subscription at the service that `access` names. Raises `PeerError`.

    A peer that honours the idempotency key creates only one, however often this is repeated.
    """
    reply = await nf.client.call(
        "POST",
        f"{api_root}/{access.service}/{path}",
        body,
        headers=idempotency_header(idempotency_key),
        access=access,
        timeout_s=timeout_s,
    )
    return OutgoingSubscription(url=reply.location, access=access), reply
