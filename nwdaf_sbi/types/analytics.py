"""Nnwdaf_EventsSubscription and Nnwdaf_AnalyticsInfo (TS 29.520), as far as NF_LOAD needs them."""

from pydantic import Field

from nwdaf_sbi.types.common import (
    DateTime,
    DurationSec,
    HttpUri,
    NfInstanceId,
    Percent,
    SbiModel,
    Snssai,
    SupportedFeatures,
    Uinteger,
)
from nwdaf_sbi.types.provision import ReportingInformation

EVENTS_SUBSCRIPTION = "nnwdaf-eventssubscription"
ANALYTICS_INFO = "nnwdaf-analyticsinfo"
EVENTS_NOTIFY = "Nnwdaf_EventsSubscription_myNotification"

NF_LOAD = "NF_LOAD"

# NfLoad and EneNA, which the two APIs number differently (clauses 5.1.8 and 5.2.8).
SUBSCRIPTION_FEATURES = 1 << 6 | 1 << 10
INFO_FEATURES = 1 << 7 | 1 << 9


class TargetUeInformation(SbiModel):
    anyUe: bool | None = None
    supis: list[str] | None = None


class EventReportingRequirement(SbiModel):
    startTs: DateTime | None = None
    endTs: DateTime | None = None
    offsetPeriod: int | None = Field(None, gt=-(2**31), lt=2**31)
    maxObjectNbr: Uinteger | None = None


class NfLoadFilter(SbiModel):
    """What EventFilter and EventSubscription have in common for NF_LOAD."""

    nfInstanceIds: list[NfInstanceId] | None = None
    nfSetIds: list[str] | None = None
    nfTypes: list[str] | None = None
    snssais: list[Snssai] | None = None
    listOfAnaSubsets: list[str] | None = None


class ThresholdLevel(SbiModel):
    nfLoadLevel: Percent | None = None


class EventSubscription(NfLoadFilter):
    event: str
    tgtUe: TargetUeInformation | None = None
    snssaia: list[Snssai] | None = None
    """How 3GPP's OpenAPI file spells what the text calls `snssais`."""
    extraReportReq: EventReportingRequirement | None = None
    notificationMethod: str | None = None
    repetitionPeriod: DurationSec | None = None
    nfLoadLvlThds: list[ThresholdLevel] | None = None
    matchingDir: str | None = None


class EventReporting(ReportingInformation):
    """ReportingInformation, with the attributes that only this API acts on."""

    maxReportNbr: Uinteger | None = None
    monDur: DateTime | None = None
    notifFlag: str | None = None


class NfLoadLevelInformation(SbiModel):
    nfType: str
    nfInstanceId: NfInstanceId
    nfSetId: str | None = None
    snssai: Snssai | None = None
    nfLoadLevelAverage: Percent | None = None
    nfLoadLevelpeak: Percent | None = None
    confidence: Percent | None = None
    """Present in a prediction, and only there."""


class NfLoadReport(SbiModel):
    """What AnalyticsData and EventNotification have in common for NF_LOAD."""

    start: DateTime | None = None
    expiry: DateTime | None = None
    timeStampGen: DateTime | None = None
    nfLoadLevelInfos: list[NfLoadLevelInformation] | None = None


class AnalyticsData(NfLoadReport):
    suppFeat: SupportedFeatures | None = None


class EventNotification(NfLoadReport):
    event: str


class FailureEventInfo(SbiModel):
    event: str
    failureCode: str


class NnwdafEventsSubscription(SbiModel):
    eventSubscriptions: list[EventSubscription] = Field(min_length=1, max_length=100)
    notificationURI: HttpUri
    notifCorrId: str | None = None
    evtReq: EventReporting | None = None
    supportedFeatures: SupportedFeatures | None = None
    eventNotifications: list[EventNotification] | None = None
    failEventReports: list[FailureEventInfo] | None = None


class NnwdafEventsSubscriptionNotification(SbiModel):
    subscriptionId: str
    notifCorrId: str | None = None
    eventNotifications: list[EventNotification] | None = None
