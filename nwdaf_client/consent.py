"""User consent for model training, from the UDM (TS 23.288 clause 6.2.9)."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from nwdaf_ml.data import Samples, Split
from nwdaf_ml.errors import InputError
from nwdaf_sbi.http.client import Access, PeerError
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.discovery import Discovery, Peer
from nwdaf_sbi.outgoing_subscriptions import OutgoingSubscription, subscribe
from nwdaf_sbi.types.sdm import (
    CONSENT_GIVEN,
    MODEL_TRAINING,
    SDM,
    ModificationNotification,
    SdmSubscription,
    UcSubscriptionData,
)

CALLBACK_PATH = "/callbacks/consent"

# A UDM that cannot notify any more must not keep a consent alive for ever.
_TRUSTED_S = 60
_PARALLEL_QUERIES = 16
_TIMEOUT_S = 5
_UNLISTED = -1


class Consent:
    """Keeps a client from using the samples of users who have not consented."""

    def __init__(self, nf: NetworkFunction, supis: Sequence[str]) -> None:
        self._nf = nf
        self._supis = list(supis)
        self.secret = nf.callback_secret("consent")
        self._discovery = Discovery(nf)
        self._udm: Peer | None = None
        self._trusted_until: dict[str, float] = {}
        self._subscriptions: dict[str, OutgoingSubscription] = {}
        self._notifications = 0
        self._consenting: int | None = None
        nf.on_stop(self._unsubscribe)

    def check_file(self, file: Path, split: Split, samples: Samples) -> None:
        """Refuse a file in which a user's rows could not be found after a withdrawal."""
        if samples.users is None:
            raise InputError(
                f"{file}: consent needs the user of each sample, and the file names none. "
                "Give it a user column, or remove the client's `users` and `supis`"
            )
        if samples.user_ids is None:
            beyond = samples.users[(samples.users < 0) | (samples.users >= len(self._supis))]
            if beyond.size:
                raise InputError(
                    f"{file}: there is no user {beyond[0]}: the client has {len(self._supis)} "
                    "`users` or `supis`, which the file must number from 0"
                )
        elif (_indexes_of(samples.user_ids, self._supis) == _UNLISTED).all():
            raise InputError(
                f"{file}: none of its users is among the client's `supis`, such as "
                f"{self._supis[0]}. List the file's users in `supis`; `users` only generates SUPIs"
            )
        elif unlisted := int((_user_indexes(samples, self._supis) == _UNLISTED).sum()):
            self._nf.emit("users_unlisted", split=split, dropped=unlisted, samples=len(samples))

    async def usable(self, samples: Samples) -> Samples:
        """Keep the samples of users who consent."""
        given = await self._given()
        if (count := int(given.sum())) != self._consenting:
            self._consenting = count
            self._nf.emit("consent", consenting=count, users=len(given))
        return of_consenting_users(samples, self._supis, given)

    def on_change(self, notification: ModificationNotification) -> None:
        """Drop the cached consent of these users, so that the next use queries the UDM."""
        self._notifications += 1
        for item in notification.notifyItems:
            for supi in [s for s in self._trusted_until if item.resourceId.endswith(_resource(s))]:
                del self._trusted_until[supi]
        self._nf.emit("consent_changed", users=len(notification.notifyItems))

    async def _given(self) -> NDArray[np.bool_]:
        """Whether each user consents. If the UDM does not respond, the user does not."""
        with suppress(PeerError):  # The last known UDM serves while the NRF is down.
            self._udm = next(iter(await self._discovery.find("UDM", SDM)), None)
        udm = self._udm
        slots = asyncio.Semaphore(_PARALLEL_QUERIES)
        given: set[str] = set()

        async def ask(supi: str) -> bool:
            """Return whether the UDM could be reached."""
            async with slots:
                try:
                    if udm and await self._ask(udm, supi):
                        given.add(supi)
                except PeerError as error:
                    return not error.retryable
            return udm is not None

        # The first user is always queried. If that fails, the UDM may be unable to notify us of a
        # withdrawal, so no cached consent is trusted.
        first, *others = self._supis
        if await ask(first):
            now = time.monotonic()
            given |= {supi for supi in others if self._trusted_until.get(supi, 0) > now}
            await asyncio.gather(*(ask(supi) for supi in others if supi not in given))
        else:
            self._trusted_until.clear()
        return np.array([supi in given for supi in self._supis])

    async def _ask(self, udm: Peer, supi: str) -> bool:
        access, notifications = Access(SDM, "UDM", udm.id), self._notifications
        # A consent is cached only if the UDM would notify us of a later withdrawal.
        subscribed = supi in self._subscriptions
        url = f"{udm.api_root}{_resource(supi)}?uc-purpose={MODEL_TRAINING}"
        reply = await self._nf.client.call("GET", url, access=access, timeout_s=_TIMEOUT_S)
        purposes = reply.parse(UcSubscriptionData).userConsentPerPurposeList or {}
        if purposes.get(MODEL_TRAINING) != CONSENT_GIVEN:
            return False
        if not subscribed:
            with suppress(PeerError):
                await self._subscribe(udm, supi, access)
        elif notifications == self._notifications:
            self._trusted_until[supi] = time.monotonic() + _TRUSTED_S
        return True

    async def _subscribe(self, udm: Peer, supi: str, access: Access) -> None:
        subscription = SdmSubscription(
            nfInstanceId=self._nf.id,
            callbackReference=f"{self._nf.api_root}{CALLBACK_PATH}/{self.secret}",
            monitoredResourceUris=[_resource(supi)],
        )
        user = quote(supi, safe="")
        self._subscriptions[supi], _ = await subscribe(
            self._nf,
            udm.api_root,
            access,
            subscription,
            idempotency_key=user,
            path=f"v2/{user}/sdm-subscriptions",
            timeout_s=_TIMEOUT_S,
        )

    async def _unsubscribe(self) -> None:
        for subscription in self._subscriptions.values():
            await subscription.unsubscribe(self._nf)


def of_consenting_users(
    samples: Samples, supis: Sequence[str], given: NDArray[np.bool_]
) -> Samples:
    """`given` says whether each of `supis` consents. An unlisted user does not."""
    indexes = _user_indexes(samples, supis)
    kept = given[indexes] & (indexes != _UNLISTED)
    return samples if kept.all() else samples.select(kept)


def _user_indexes(samples: Samples, supis: Sequence[str]) -> NDArray[np.intp]:
    """The index in `supis` of each sample's user. Generated samples go to users in turn."""
    users = np.arange(len(samples)) if samples.users is None else samples.users
    if samples.user_ids is None:
        return (users % len(supis)).astype(np.intp)
    return np.where(users < 0, _UNLISTED, _indexes_of(samples.user_ids, supis)[users])


def _indexes_of(user_ids: Sequence[str], supis: Sequence[str]) -> NDArray[np.intp]:
    indexes = {_comparable(supi): index for index, supi in enumerate(supis)}
    return np.array([indexes.get(_comparable(each), _UNLISTED) for each in user_ids], np.intp)


def _comparable(supi: str) -> str:
    """Files often hold a bare IMSI, and spreadsheets remove its leading zeros."""
    return supi.casefold().removeprefix("imsi-").lstrip("0")


def _resource(supi: str) -> str:
    return f"/{SDM}/v2/{quote(supi, safe='')}/uc-data"
