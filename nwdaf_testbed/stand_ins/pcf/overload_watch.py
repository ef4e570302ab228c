"""The PCF's subscription to NF_LOAD, and what it makes of the notifications."""

from datetime import datetime

from tenacity import stop_never

from nwdaf_sbi.http.client import Access, PeerError
from nwdaf_sbi.http.idempotency import derived_secret
from nwdaf_sbi.http.retries import with_retries
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.nrf_client.discovery import Discovery
from nwdaf_sbi.outgoing_subscriptions import subscribe
from nwdaf_sbi.types.analytics import (
    EVENTS_SUBSCRIPTION,
    NF_LOAD,
    SUBSCRIPTION_FEATURES,
    EventNotification,
    EventReportingRequirement,
    EventSubscription,
    NfLoadLevelInformation,
    NnwdafEventsSubscription,
    TargetUeInformation,
    ThresholdLevel,
)
from nwdaf_testbed.stand_ins.pcf.settings import PcfOptions

CALLBACK_PATH = "/callbacks/analytics"


class OverloadWatch:
    """Subscribes to NF_LOAD, and logs predicted and actual overloads."""

    def __init__(self, nf: NetworkFunction, options: PcfOptions) -> None:
        self._nf = nf
        self._options = options
        self.secret = nf.callback_secret("analytics")
        self._warned_at: dict[str, datetime | None] = {}
        self._overloaded: set[str] = set()
        nf.background(self._subscribe)

    def on_notification(self, notification: EventNotification) -> None:
        infos, when = notification.nfLoadLevelInfos or [], notification.timeStampGen
        if any(info.confidence is not None for info in infos):
            for info in infos:
                self._warned_at[info.nfInstanceId] = when
                within_s = _seconds(when, notification.expiry)
                self._emit("overload_warning", info, confidence=info.confidence, within_s=within_s)
            return
        loads = {info.nfInstanceId: info.nfLoadLevelAverage or 0 for info in infos}
        self._nf.emit("load_reported", loads=loads)
        overloaded = {nf_id for nf_id, load in loads.items() if load >= self._options.overload}
        for info in infos:
            if info.nfInstanceId in overloaded - self._overloaded:
                warned_s = _seconds(self._warned_at.pop(info.nfInstanceId, None), when)
                self._emit("overload", info, warned_s=warned_s)
        self._overloaded = overloaded

    def _emit(self, event: str, info: NfLoadLevelInformation, **fields: float | None) -> None:
        load = info.nfLoadLevelAverage
        self._nf.emit(event, type=info.nfType, id=info.nfInstanceId, load=load, **fields)

    @with_retries(stop_never, longest_wait_s=0.25)
    async def _subscribe(self) -> None:
        nf, everyone = self._nf, TargetUeInformation(anyUe=True)
        await nf.wait_until_ready()
        found = await Discovery(nf).find("NWDAF", EVENTS_SUBSCRIPTION)
        if not found:
            raise PeerError("the NRF lists no NWDAF for analytics")
        nwdaf = found[0]
        # With no target period, the question is about the future.
        warning = EventSubscription(
            event=NF_LOAD,
            tgtUe=everyone,
            notificationMethod="THRESHOLD",
            nfLoadLvlThds=[ThresholdLevel(nfLoadLevel=self._options.overload)],
            matchingDir="ASCENDING",
        )
        present = EventSubscription(
            event=NF_LOAD,
            tgtUe=everyone,
            notificationMethod="PERIODIC",
            repetitionPeriod=self._options.report_period_s,
            extraReportReq=EventReportingRequirement(offsetPeriod=0),
        )
        body = NnwdafEventsSubscription(
            eventSubscriptions=[warning, present],
            notificationURI=f"{nf.api_root}{CALLBACK_PATH}/{self.secret}",
            supportedFeatures=f"{SUBSCRIPTION_FEATURES:X}",
        )
        key = derived_secret(self.secret)[-16:]
        access = Access(EVENTS_SUBSCRIPTION, "NWDAF", nwdaf.id, NF_LOAD)
        subscription, _ = await subscribe(nf, nwdaf.api_root, access, body, idempotency_key=key)
        nf.on_stop(lambda: subscription.unsubscribe(nf))
        nf.emit("analytics_subscribed", nwdaf=nwdaf.name, load=self._options.overload)


def _seconds(start: datetime | None, end: datetime | None) -> float | None:
    return round((end - start).total_seconds(), 1) if start and end else None
