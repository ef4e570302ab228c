"""A consumer's subscription to Nnwdaf_MLModelProvision (TS 29.520)."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import EllipsisType

from pydantic import BaseModel, Field, ValidationError
from tenacity import stop_after_delay

from fl_consumer.progress import Progress, read_progress
from fl_consumer.settings import ModelRequestOptions
from nwdaf_ml.errors import InputError
from nwdaf_ml.model import Model, decode_model
from nwdaf_ml.task import AnyTask
from nwdaf_sbi.http.client import Access, PeerError
from nwdaf_sbi.http.idempotency import derived_secret
from nwdaf_sbi.http.retries import with_retries
from nwdaf_sbi.models.model_files import DownloadRefused, fetch_model
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.discovery import Discovery, Peer
from nwdaf_sbi.outgoing_subscriptions import OutgoingSubscription, subscribe
from nwdaf_sbi.security.secrets import new_secret
from nwdaf_sbi.storage.file_folder import write_durably
from nwdaf_sbi.storage.store import Documents
from nwdaf_sbi.types.common import Tai
from nwdaf_sbi.types.nrf import FL_SERVER, MlAnalyticsInfo
from nwdaf_sbi.types.provision import (
    FEDERATED_LEARNING,
    MODEL_PROVISION_EXT,
    MODEL_SHARING,
    PROVISION,
    EventFilter,
    MLEventNotif,
    MLEventSubscription,
    MLRepEventCondition,
    NetworkAreaInfo,
    NwdafMLModelProvSubsc,
    ReportingInformation,
)
from nwdaf_sbi.types.vendor import ModelRequestExtension

CALLBACK_PATH = "/callbacks/models"

_FEATURES = FEDERATED_LEARNING | MODEL_SHARING | MODEL_PROVISION_EXT
_ASK_TIMEOUT_S = 5
_RETRY_S = 0.25


class ProvisionError(InputError):
    """No model will come. The message says why."""


@dataclass(frozen=True)
class ReceivedModel:
    """A downloaded model, with the report that announced it."""

    content: bytes = field(repr=False)
    """The safetensors file."""
    progress: Progress

    def decode(self) -> Model:
        """Its weights as numpy arrays, and its task's name and settings."""
        return decode_model(self.content)

    def save(self, path: str | Path) -> None:
        """Write the file atomically."""
        write_durably(Path(path), self.content)


class _Stored(BaseModel):
    secret: str = Field(default_factory=new_secret)
    url: str | None = None
    access: Access | None = None
    mtlf_root: str | None = None
    last: MLEventNotif | None = None
    reports: int = 0


class ModelSubscription:
    """A request for a model. Iterating over it yields the reports of one training or retraining."""

    def __init__(
        self,
        nf: NetworkFunction,
        task: AnyTask,
        request: ModelRequestOptions,
        taken: Collection[str] = (),
    ) -> None:
        """`taken` holds the keys of the NF's other subscriptions."""
        self._nf = nf
        self.task = task
        self._request = request
        self._discovery = Discovery(nf)
        self._documents = Documents(nf.store, "provision", _Stored)
        self.key = derived_secret(task.settings.model_dump_json(), request.model_dump_json())
        """The same after a restart with the same request, so that the subscription goes on."""
        while self.key in taken:
            self.key = derived_secret(self.key)
        # Each PUT replaces the whole subscription, so one must not overtake another.
        self._updating = asyncio.Lock()
        self._stored = self._documents.get(self.key) or _Stored()
        self._reports: asyncio.Queue[Progress] = asyncio.Queue()
        self.latest: Progress | None = None
        self._ended: Progress | None = None
        if self._stored.last:
            self._accept(self._stored.last, self._stored.reports, from_storage=True)

    @property
    def secret(self) -> str:
        return self._stored.secret

    @property
    def is_open(self) -> bool:
        return self._stored.url is not None

    async def open(self) -> None:
        """Find an MTLF and subscribe, unless that was done before a restart."""
        self._save()
        if self.is_open:
            # The MTLF may have restarted too, with other task settings.
            with suppress(PeerError):
                await self.ask()
            return
        retrying = with_retries(stop_after_delay(self._request.patience_s), longest_wait_s=_RETRY_S)
        try:
            await retrying(self._subscribe)()
        except PeerError as error:
            raise ProvisionError(f"cannot subscribe: {error}") from error

    async def change(
        self,
        *,
        max_rounds: int | EllipsisType | None = ...,
        target: float | EllipsisType | None = ...,
    ) -> None:
        """Have training go on to another limit or target. What is not given stays; None clears."""
        given = {"max_rounds": max_rounds, "target": target}
        changes = {name: value for name, value in given.items() if value is not ...}
        async with self._updating:
            if self._stored.url is None:
                raise ProvisionError("the subscription is closed")
            try:
                request = ModelRequestOptions.model_validate(dict(self._request) | changes)
            except ValidationError as error:
                fault = error.errors()[0]
                raise ProvisionError(f"cannot change {fault['loc'][0]}: {fault['msg']}") from None
            if dict(request) == dict(self._request):
                return
            ended, self._ended = self._ended, None
            try:
                await self._nf.client.call(
                    "PUT", self._stored.url, self._body(request), access=self._stored.access
                )
            except PeerError as error:
                self._ended = self._ended or ended
                raise ProvisionError(f"cannot change the subscription: {error}") from error
            self._request = request

    def close(self) -> None:
        """Unsubscribe. If nobody else wants the model, training stops."""
        self._unsubscribe(self.key, self._stored)
        self._stored = _Stored()

    def close_others(self) -> None:
        """End what this NF subscribed to before a restart with other settings."""
        for key, stored in self._documents.all().items():
            if key != self.key:
                self._unsubscribe(key, stored)

    def _unsubscribe(self, key: str, stored: _Stored) -> None:
        with self._nf.store.transaction() as transaction:
            self._documents.delete(transaction, key)
            if stored.url:
                subscription = OutgoingSubscription(url=stored.url, access=stored.access)
                subscription.queue_unsubscribe(transaction, f"provision/{key}")

    async def __aiter__(self) -> AsyncIterator[Progress]:
        while True:
            progress = await self.next_report()
            yield progress
            if progress.outcome:
                return

    async def next_report(self) -> Progress:
        """Wait for as long as the MTLF can be reached, and knows the subscription."""
        last_seen = time.monotonic()
        patience_s = self._request.patience_s
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience_s / 4):
                    return await self._reports.get()
            try:
                await self.ask()
            except PeerError as error:
                if error.status == 404:
                    raise ProvisionError("the MTLF no longer knows the subscription") from error
                # Any other refusal shows that the MTLF is there.
                if error.status is None or error.status >= 500:
                    if time.monotonic() - last_seen >= patience_s:
                        silent = f"the MTLF has been unavailable for {patience_s:g} s: {error}"
                        raise ProvisionError(silent) from error
                    continue
            last_seen = time.monotonic()

    async def ask(self) -> Progress | None:
        """Get the MTLF's present model at once, by restating the subscription with `immRep`."""
        if self._stored.url is None:
            raise ProvisionError("the subscription is closed")
        url = self._stored.url
        immediate = {"eventReq": ReportingInformation(immRep=True)}
        async with self._updating:
            body = self._body(self._request).model_copy(update=immediate)
            reply = await self._nf.client.call(
                "PUT", url, body, access=self._stored.access, timeout_s=_ASK_TIMEOUT_S
            )
        notifs = reply.parse(NwdafMLModelProvSubsc).mLEventNotifs if reply.content else None
        for notif in notifs or ():
            progress = read_progress(
                self._nf.vendor, notif, self._request, self.task.metric, self._stored.reports
            )
            if progress.ml_corre_id and progress.outcome and not self._ended:
                self.on_notification(notif)  # The final notification was lost.
            return progress
        return None

    async def model(self, progress: Progress | None = None) -> ReceivedModel:
        """Download the model of a report. By default, wait for the one that training ends in."""
        if progress is None:
            while self._ended is None:
                await self.next_report()
            progress = self._ended
        if progress.model is None:
            raise ProvisionError(progress.reason or "there is no model yet")
        try:
            return ReceivedModel(await self._download(progress), progress)
        except (PeerError, DownloadRefused) as error:
            raise ProvisionError(f"cannot download the model: {error}") from error

    def on_notification(self, notif: MLEventNotif) -> None:
        """Safe to call twice with the same report."""
        is_new = notif.event == self.task.analytics_id and notif != self._stored.last
        if is_new and self._accept(notif, self._stored.reports + 1):
            self._stored.last = notif
            self._stored.reports += 1
            self._save()

    def _accept(self, notif: MLEventNotif, number: int, *, from_storage: bool = False) -> bool:
        progress = read_progress(self._nf.vendor, notif, self._request, self.task.metric, number)
        if from_storage and progress.outcome and not progress.stored:
            when = f" of {progress.trained_at.isoformat()}" if progress.trained_at else ""
            reason = f"{progress.reason}; this is a stored result{when}"
            progress = replace(progress, stored=True, reason=reason)
        latest = self.latest
        if (
            latest
            and progress.ml_corre_id == latest.ml_corre_id
            and progress.sequence <= latest.sequence
        ):
            return False
        self.latest = progress
        self._ended = progress if progress.outcome else None
        self._reports.put_nowait(progress)
        return True

    @with_retries(stop_after_delay(60))
    async def _download(self, progress: Progress) -> bytes:
        assert progress.model
        # After a delegation the model comes from another MTLF than the one that was asked.
        roots = [
            self._stored.mtlf_root or "",
            *(p.api_root for p in await self._mtlfs_or_none() or ()),
        ]
        return await fetch_model(self._nf, progress.model, announced_by=roots)

    async def _mtlfs(self, capability: str | None = None) -> list[Peer]:
        query = MlAnalyticsInfo(
            mlAnalyticsIds=[self.task.analytics_id], flCapabilityType=capability
        )
        return await self._discovery.find("NWDAF", PROVISION, ml=query)

    async def _mtlfs_or_none(self) -> list[Peer] | None:
        with suppress(PeerError):
            return await self._mtlfs()
        return None

    async def _choose_mtlf(self) -> Peer:
        name = self._request.mtlf
        if name:
            peers = [peer for peer in await self._mtlfs() if name in (peer.name, peer.id)]
        else:
            peers = await self._mtlfs(FL_SERVER) or await self._mtlfs()
        if not peers:
            self._discovery = Discovery(self._nf)  # Its cache would hide an MTLF that is new.
            raise PeerError(
                f"the NRF lists no MTLF {name or 'at all'} for {self.task.analytics_id}"
            )
        return peers[0]

    async def _subscribe(self) -> None:
        mtlf = await self._choose_mtlf()
        stored = self._stored
        access = Access(PROVISION, "NWDAF", mtlf.id, self.task.analytics_id)
        key = derived_secret(stored.secret)[-16:]
        created, _ = await subscribe(
            self._nf, mtlf.api_root, access, self._body(self._request), idempotency_key=key
        )
        stored.url, stored.access, stored.mtlf_root = created.url, access, mtlf.api_root
        self._save()
        self._nf.emit("subscribed", mtlf=mtlf.name, analytics_id=self.task.analytics_id)

    def _body(self, request: ModelRequestOptions) -> NwdafMLModelProvSubsc:
        nf, task = self._nf, self.task
        tais = [Tai(plmnId=nf.settings.plmn, tac=tac) for tac in request.tacs]
        reporting = MLRepEventCondition(
            mlTrainRound=request.report_every,
            mlAccuracyThreshold=request.report_threshold,
            modelMetric=task.metric.name.upper() if task.metric else None,
        )
        event = MLEventSubscription(
            mLEvent=task.analytics_id,
            mLEventFilter=EventFilter(
                networkArea=NetworkAreaInfo(tais=tais) if tais else None,
                snssais=request.snssais or None,
                dnais=request.dnais or None,
            ),
            mLTargetPeriod=request.period,
            mlEvRepCon=reporting,
            nfConsumerInfo=nf.settings.vendor_id,
        )
        extension = ModelRequestExtension(
            maxRounds=request.max_rounds,
            target=request.target,
            taskSettings=task.settings.model_dump(mode="json", exclude_unset=True),
        )
        return NwdafMLModelProvSubsc(
            mLEventSubscs=[nf.vendor.attach(event, extension)],
            notifUri=f"{nf.api_root}{CALLBACK_PATH}/{self.secret}",
            notifCorreId=nf.id,
            suppFeats=f"{_FEATURES:X}",
        )

    def _save(self) -> None:
        with self._nf.store.transaction() as transaction:
            self._documents.put(transaction, self.key, self._stored)
