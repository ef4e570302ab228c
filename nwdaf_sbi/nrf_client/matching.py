"""Whether a profile meets an MlAnalyticsInfo query (TS 29.510 clause 6.2.3.2.3.1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from nwdaf_sbi.types.common import Snssai, Tai
from nwdaf_sbi.types.nrf import (
    FL_CLIENT,
    FL_SERVER,
    FL_SERVER_AND_CLIENT,
    ExtSnssai,
    MlAnalyticsInfo,
    NFProfile,
    NwdafInfo,
)

NO_SD = 0xFFFFFF

REASONS = (
    "Analytics ID",
    "FL capability",
    "service area",
    "slice",
    "data source",
    "time period",
    "interoperability",
)
"""In the order in which they are checked."""


def tai_key(tai: Tai) -> str:
    return f"{tai.plmnId.mcc}-{tai.plmnId.mnc}-{tai.tac.lower()}"


def slice_key(snssai: Snssai | ExtSnssai) -> tuple[int, int]:
    """SST and SD as numbers. An SD of other than six digits is taken as decimal."""
    sd = snssai.sd
    return snssai.sst, int(sd, 16 if len(sd) == 6 else 10) if sd else NO_SD


@dataclass(slots=True, frozen=True)
class MlTerms:
    """An MlAnalyticsInfo in the form that is quick to compare. An absent list is an empty set."""

    analytics_ids: frozenset[str]
    roles: frozenset[str]
    areas: frozenset[str]
    slices: frozenset[tuple[int, int]]
    nf_types: frozenset[str]
    nf_sets: frozenset[str]
    window: tuple[datetime, datetime] | None
    vendors: frozenset[str]

    @classmethod
    def of(cls, entry: MlAnalyticsInfo, within: NwdafInfo | None = None) -> "MlTerms":
        role, window, inter = entry.flCapabilityType, entry.flTimeInterval, entry.mlModelInterInfo
        roles = [FL_SERVER, FL_CLIENT] if role == FL_SERVER_AND_CLIENT else [role] if role else []
        return cls(
            frozenset(entry.mlAnalyticsIds or ()),
            frozenset(roles),
            frozenset(map(tai_key, entry.trackingAreaList or ())),
            frozenset(map(slice_key, entry.snssaiList or ())),
            frozenset(entry.nfTypeList or (within and within.servingNfTypeList) or ()),
            frozenset(entry.nfSetIdList or (within and within.servingNfSetIdList) or ()),
            (window.startTime, window.stopTime) if window else None,
            frozenset((inter and inter.vendorList) or ()),
        )

    def unmet_by(self, offer: "MlTerms") -> str | None:
        """The first of these terms that an entry of a profile does not satisfy."""
        ids, areas, slices = offer.analytics_ids, offer.areas, offer.slices
        if self.analytics_ids and ids and ids.isdisjoint(self.analytics_ids):
            return "Analytics ID"
        if not self.roles <= offer.roles:
            return "FL capability"
        if self.areas and areas and areas.isdisjoint(self.areas):
            return "service area"
        if self.slices and slices and slices.isdisjoint(self.slices):
            return "slice"
        if (self.nf_types and offer.nf_types and offer.nf_types.isdisjoint(self.nf_types)) or (
            self.nf_sets and offer.nf_sets and offer.nf_sets.isdisjoint(self.nf_sets)
        ):
            return "data source"
        asked, given = self.window, offer.window
        if asked and given and not (given[0] <= asked[0] and asked[1] <= given[1]):
            return "time period"
        if self.vendors and self.vendors.isdisjoint(offer.vendors):
            return "interoperability"
        return None


def ml_offers(profile: NFProfile) -> list[MlTerms]:
    infos = profile.nwdaf_infos
    return [MlTerms.of(entry, info) for info in infos for entry in info.mlAnalyticsList or ()]


def any_met(queries: Sequence[MlTerms], offers: Sequence[MlTerms]) -> bool:
    """Whether one single entry of a profile satisfies all of any one query."""
    for query in queries:
        for offer in offers:
            if query.unmet_by(offer) is None:
                return True
    return False


def unmet(query: MlAnalyticsInfo, profile: NFProfile) -> str | None:
    """Why a profile does not qualify, judged by its entry that comes closest."""
    terms = MlTerms.of(query)
    reasons = [terms.unmet_by(offer) for offer in ml_offers(profile)]
    if None in reasons:
        return None
    return max(filter(None, reasons), key=REASONS.index, default=REASONS[0])
