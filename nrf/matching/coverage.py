"""The tracking areas and the slices that a profile covers, ranges and patterns included."""

from collections.abc import Iterable, Sequence

from nrf.matching.patterns import Patterns
from nwdaf_sbi.nrf_client.matching import NO_SD, slice_key, tai_key
from nwdaf_sbi.types.common import PlmnId, Snssai, Tai
from nwdaf_sbi.types.nrf import ExtSnssai, ServedArea


def plmn_key(plmn: PlmnId) -> str:
    return f"{plmn.mcc}-{plmn.mnc}"


class Area:
    """The tracking areas that a profile lists, or covers by ranges and patterns."""

    __slots__ = ("_matches", "_ranges", "listed")

    def __init__(self, parts: Sequence[ServedArea], pointer: str, patterns: Patterns) -> None:
        self.listed = {tai_key(tai): tai for part in parts for tai in part.taiList or ()}
        self._ranges: list[tuple[str, int, int]] = []
        by_plmn: dict[str, list[str]] = {}
        for tai_range in (each for part in parts for each in part.taiRangeList or ()):
            plmn = plmn_key(tai_range.plmnId)
            for tacs in tai_range.tacRangeList:
                if tacs.start and tacs.end:
                    self._ranges.append((plmn, int(tacs.start, 16), int(tacs.end, 16)))
                elif tacs.pattern:
                    by_plmn.setdefault(plmn, []).append(tacs.pattern)
        self._matches = {
            plmn: patterns.any_of(of, pointer, whole=True) for plmn, of in by_plmn.items()
        }

    @property
    def has_ranges(self) -> bool:
        return bool(self._ranges or self._matches)

    def covers(self, tai: Tai) -> bool:
        if not (self.listed or self.has_ranges) or tai_key(tai) in self.listed:
            return True
        plmn, tac = plmn_key(tai.plmnId), int(tai.tac, 16)
        if any(plmn == of and first <= tac <= last for of, first, last in self._ranges):
            return True
        return plmn in self._matches and bool(self._matches[plmn](tai.tac))

    def overlaps(self, other: "Area") -> bool:
        """A pattern cannot be compared with a pattern or a range, so they count as overlapping."""
        if not (self.listed or self.has_ranges):
            return True
        if any(map(self.covers, other.listed.values())) or any(
            map(other.covers, self.listed.values())
        ):
            return True
        if self._matches.keys() & other._plmns() or other._matches.keys() & self._plmns():
            return True
        return any(
            plmn == of and first <= end and start <= last
            for plmn, first, last in self._ranges
            for of, start, end in other._ranges
        )

    def _plmns(self) -> set[str]:
        return {plmn for plmn, _, _ in self._ranges} | self._matches.keys()


class Slices:
    """The S-NSSAIs that a profile lists, or covers by ranges."""

    __slots__ = ("listed", "ranges")

    def __init__(self, slices: Iterable[ExtSnssai | Snssai]) -> None:
        self.listed: set[tuple[int, int]] = set()
        self.ranges: list[tuple[int, int, int]] = []
        for snssai in slices:
            self.listed.add(slice_key(snssai))
            if isinstance(snssai, ExtSnssai):
                if snssai.wildcardSd:
                    self.ranges.append((snssai.sst, 0, NO_SD))
                self.ranges += [
                    (snssai.sst, int(sds.start or "0", 16), int(sds.end or "ffffff", 16))
                    for sds in snssai.sdRanges or ()
                ]

    def overlaps(self, other: "Slices") -> bool:
        return not self.listed.isdisjoint(other.listed) or self._spans(other) or other._spans(self)

    def _spans(self, other: "Slices") -> bool:
        return any(
            sst == of and first <= sd <= last
            for of, first, last in self.ranges
            for sst, sd in other.listed
        )
