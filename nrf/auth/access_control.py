"""Who may see and use an NF or one of its services: the `allowed*` attributes of a profile."""

from collections.abc import Set
from dataclasses import dataclass

from nrf.matching.coverage import Slices, plmn_key
from nrf.matching.patterns import Patterns
from nwdaf_sbi.types.nrf import Restricted


@dataclass(slots=True)
class Requester:
    """What the access rules look at in the NF that asks: its type, PLMNs, FQDN and slices."""

    nf_type: str | None
    plmns: Set[str]
    fqdn: str | None = None
    slices: Slices | None = None


class AccessControl:
    """The `allowed*` rules of a profile or service. A requester must state what they restrict."""

    __slots__ = ("_domain", "_nf_types", "_plmns", "_slices")

    def __init__(
        self, rules: Restricted, own_plmns: Set[str], pointer: str, patterns: Patterns
    ) -> None:
        domains, plmns = rules.allowedNfDomains, rules.allowedPlmns
        self._nf_types = rules.allowedNfTypes
        self._plmns = {*map(plmn_key, plmns), *own_plmns} if plmns else None
        self._slices = Slices(rules.allowedNssais) if rules.allowedNssais else None
        self._domain = (
            patterns.any_of(domains, f"{pointer}/allowedNfDomains", whole=False)
            if domains
            else None
        )

    @classmethod
    def of(
        cls, rules: Restricted, own_plmns: Set[str], pointer: str, patterns: Patterns
    ) -> "AccessControl | None":
        """Return None if there are no rules, so that every requester is admitted."""
        restricted = any(getattr(rules, name) for name in Restricted.model_fields)
        return cls(rules, own_plmns, pointer, patterns) if restricted else None

    def admits(self, who: Requester) -> bool:
        if self._nf_types and who.nf_type not in self._nf_types:
            return False
        if self._plmns and self._plmns.isdisjoint(who.plmns):
            return False
        if self._slices and not (who.slices and self._slices.overlaps(who.slices)):
            return False
        return not self._domain or bool(who.fqdn and self._domain(who.fqdn))
