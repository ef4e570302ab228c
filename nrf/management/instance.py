"""One registered NF: its profile exactly as given, and what matching needs to know of it."""

import copy
import hashlib
from collections.abc import Hashable, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, TypeVar, cast

import orjson
from pydantic import ValidationError

from nrf.auth.access_control import AccessControl, Requester
from nrf.matching.coverage import Area, Slices, plmn_key
from nrf.matching.patterns import Patterns
from nwdaf_sbi.nrf_client.matching import MlTerms, ml_offers
from nwdaf_sbi.types.nrf import NFProfile, ServedArea

Tag = tuple[str, Hashable]
"""A kind and a value, such as ("service", "nudm-sdm"). Profiles are indexed by their tags."""

ANY = None
"""The value in the tag of a profile that may match every value of that kind."""

MAX_PAIRS = 64
"""The most pairs of Analytics ID and area that one ML entry is indexed or looked up by."""

_Value = TypeVar("_Value", bound=Hashable)
_NOT_SHOWN = {"heartBeatTimer", "nrfInfo", "nfServices", "nfServiceList"}
_CACHED_VIEWS = 4
_INFO_TAGS = {"groupId": "group", "amfSetId": "amfSet", "amfRegionId": "amfRegion"}


@lru_cache(1024)
def _first_seen(value: Hashable) -> Hashable:
    return value


def _shared(value: _Value) -> _Value:
    """Intern a value. Fewer objects mean fewer cache misses when a large registry is searched."""
    return cast(_Value, _first_seen(value))


@dataclass(slots=True)
class Service:
    name: str
    access_control: AccessControl | None


class Instance:
    """A registered NF's profile, prepared for matching. It is immutable."""

    def __init__(self, document: dict[str, Any], profile: NFProfile, home_plmn: str) -> None:
        self.text = orjson.dumps(document)
        self.id = profile.nfInstanceId
        self.name = profile.nfInstanceName or self.id
        self.nf_type = profile.nfType
        self.status = profile.nfStatus
        self.load = profile.load
        self.vendor_id = profile.vendorId
        self.rank = (profile.priority or 0, self.id)
        self.offers = _shared(tuple(ml_offers(profile)))
        plmns = {plmn_key(plmn) for plmn in profile.plmnList or ()} or {home_plmn}
        self.slices = Slices(profile.sNssais) if profile.sNssais else None
        self.as_requester = Requester(self.nf_type, plmns, profile.fqdn or None, self.slices)
        patterns = Patterns()
        self._access_control = AccessControl.of(profile, plmns, "", patterns)
        pointers = [f"/nfServiceList/{key}" for key in profile.nfServiceList or ()] or [
            f"/nfServices/{position}" for position in range(len(profile.services))
        ]
        self._services = [
            Service(service.serviceName, AccessControl.of(service, plmns, pointer, patterns))
            for service, pointer in zip(profile.services, pointers, strict=True)
        ]
        self._restricted = bool(self._access_control) or any(
            each.access_control for each in self._services
        )
        info_name = f"{self.nf_type.lower().replace('_', '')}Info"
        infos = _infos(document, info_name)
        self.area = Area(list(_served_areas(infos)), f"/{info_name}/taiRangeList", patterns)
        self.tags = frozenset(map(_shared, self._tags(profile, infos, plmns)))
        self._views: dict[Hashable, bytes] = {}

    @property
    def etag(self) -> str:
        return etag_of(self.text)

    def document(self) -> dict[str, Any]:
        """A copy of the profile that the caller may change."""
        document: dict[str, Any] = orjson.loads(self.text)
        return document

    def with_load(self, load: int) -> "Instance":
        changed = copy.copy(self)
        changed.load, changed._views = load, {}
        changed.text = orjson.dumps(self.document() | {"load": load})
        return changed

    def allowed_services(
        self, who: Requester, names: Set[str] | None = None
    ) -> tuple[int, ...] | None:
        """The positions of the services that a requester may use, or None if it has no access.

        A service's own rules take the place of the profile's.
        """
        by_default = self._access_control is None or self._access_control.admits(who)
        positions = tuple(
            [
                position
                for position, service in enumerate(self._services)
                if (not names or service.name in names)
                and (service.access_control.admits(who) if service.access_control else by_default)
            ]
        )
        return positions if positions or (by_default and not names) else None

    def view(self, who: Requester, names: frozenset[str], as_map: bool) -> bytes | None:
        """The profile as a requester gets it: with its services, and without the access rules."""
        services = self.allowed_services(who, names) if self._restricted else None
        key = (services if self._restricted else names, as_map)
        if view := self._views.get(key):
            return view
        if (services := services or self.allowed_services(who, names)) is None:
            return None
        document = self.document()
        offered = services_in(document)
        kept = [_without_rules(offered[position]) for position in services]
        shown = {k: v for k, v in _without_rules(document).items() if k not in _NOT_SHOWN}
        if len(self._views) >= _CACHED_VIEWS:
            self._views.clear()
        view = self._views[key] = orjson.dumps(shown | service_form(kept, as_map))
        return view

    def _tags(self, profile: NFProfile, infos: list[Any], plmns: Set[str]) -> Iterator[Tag]:
        yield from (("id", self.id), ("type", self.nf_type), ("status", self.status))
        yield from tags("vendor", [profile.vendorId] if profile.vendorId else ())
        yield from tags("fqdn", [profile.fqdn.lower().rstrip(".")] if profile.fqdn else ())
        yield from tags("plmn", plmns)
        yield from tags("service", (service.name for service in self._services))
        yield from tags("set", profile.nfSetIdList or ())
        yield from tags("nsi", profile.nsiList or [ANY])
        exact_slices = self.slices.listed if self.slices and not self.slices.ranges else None
        yield from tags("slice", exact_slices or [ANY])
        yield from tags("tai", [ANY] if self.area.has_ranges else self.area.listed or [ANY])
        for info in infos:
            for name, kind in _INFO_TAGS.items():
                if isinstance(value := info.get(name), str):
                    yield kind, value.lower()
        for nwdaf in profile.nwdaf_infos:
            # An NWDAF that names neither kind of event serves all of them.
            unnamed = () if nwdaf.nwdafEvents or nwdaf.eventIds else [ANY]
            yield from tags("nwdafEvent", nwdaf.nwdafEvents or unnamed)
            yield from tags("eventId", nwdaf.eventIds or unnamed)
            yield from tags("servingType", nwdaf.servingNfTypeList or [ANY])
            yield from tags("servingSet", nwdaf.servingNfSetIdList or [ANY])
            able = (name for name, value in nwdaf.nwdafCapability or () if value is True)
            yield from tags("capability", able)
        if not profile.nwdaf_infos:
            yield from ((k, ANY) for k in ("nwdafEvent", "eventId", "servingType", "servingSet"))
        for offer in self.offers:
            yield from tags("mlRole", offer.roles)
            yield from tags("mlEvent", offer.analytics_ids or [ANY])
            yield from tags("mlArea", offer.areas or [ANY])
            yield from tags("mlSlice", offer.slices or [ANY])
            yield from tags("mlEventInArea", _events_in_areas(offer))


def _events_in_areas(offer: MlTerms) -> Iterable[Hashable]:
    if len(offer.analytics_ids) * len(offer.areas) > MAX_PAIRS:
        return [ANY]
    return product(offer.analytics_ids or [ANY], offer.areas or [ANY])


def etag_of(content: bytes) -> str:
    return f'"{hashlib.blake2b(content, digest_size=12).hexdigest()}"'


def tags(kind: str, values: Iterable[Hashable]) -> list[Tag]:
    return [(kind, value) for value in values]


def services_in(document: dict[str, Any]) -> list[dict[str, Any]]:
    return list((document.get("nfServiceList") or {}).values()) or document.get("nfServices") or []


def service_form(services: list[dict[str, Any]], as_map: bool) -> dict[str, Any]:
    if not services:
        return {}
    if as_map:
        return {"nfServiceList": {service["serviceInstanceId"]: service for service in services}}
    return {"nfServices": services}


def _without_rules(document: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in document.items() if not name.startswith("allowed")}


def _infos(document: dict[str, Any], name: str) -> list[Any]:
    """The objects that describe this type of NF, such as `amfInfo` and those in `amfInfoList`."""
    several = document.get(f"{name}List")
    found = [document.get(name), *(several.values() if isinstance(several, dict) else ())]
    return [info for info in found if isinstance(info, dict)]


def _served_areas(infos: list[Any]) -> Iterator[ServedArea]:
    for info in infos:
        # Only NwdafInfo is checked on registration. Another type's malformed area names none.
        with suppress(ValidationError):
            yield ServedArea.model_validate(info)
