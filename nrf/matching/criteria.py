"""What a discovery query or a subscription asks of a profile, and the index that answers it."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain, product
from operator import itemgetter

from nrf.management.instance import ANY, MAX_PAIRS, Instance, Tag
from nrf.matching.coverage import Slices
from nwdaf_sbi.nrf_client.matching import MlTerms, any_met, tai_key
from nwdaf_sbi.types.common import Snssai, Tai
from nwdaf_sbi.types.nrf import ExtSnssai, MlAnalyticsInfo


class Criteria:
    """Conditions on a profile: it must have one tag of each clause, and pass every test."""

    __slots__ = ("clauses", "tests")

    def __init__(self) -> None:
        self.clauses: list[list[Tag]] = []
        self.tests: list[Callable[[Instance], bool]] = []

    def met_by(self, instance: Instance) -> bool:
        tagged = not any(map(instance.tags.isdisjoint, self.clauses))
        return tagged and all(test(instance) for test in self.tests)

    def one_of(self, kind: str, values: Iterable[Hashable]) -> None:
        self.clauses.append([(kind, ANY), *[(kind, value) for value in values]])

    def all_of(self, kind: str, values: Iterable[Hashable]) -> None:
        for value in set(values):
            self.one_of(kind, [value])

    def other_than(self, nf_ids: Iterable[str]) -> None:
        excluded = set(nf_ids)
        self.tests.append(lambda instance: instance.id not in excluded)

    def in_area(self, tai: Tai) -> None:
        self.one_of("tai", [tai_key(tai)])
        self.tests.append(lambda instance: instance.area.covers(tai))

    def in_slices(self, slices: Sequence[Snssai | ExtSnssai]) -> None:
        asked = Slices(slices)
        if not asked.ranges:
            self.one_of("slice", asked.listed)
        self.tests.append(lambda found: found.slices is None or found.slices.overlaps(asked))

    def with_ml(self, entries: Sequence[MlAnalyticsInfo]) -> None:
        queries = [MlTerms.of(entry) for entry in entries]
        if all(0 < len(each.analytics_ids) * len(each.areas) <= MAX_PAIRS for each in queries):
            # The usual search for FL clients. Either term alone would leave far more candidates.
            pairs = (product([*each.analytics_ids, ANY], [*each.areas, ANY]) for each in queries)
            self.one_of("mlEventInArea", chain.from_iterable(pairs))
        else:
            self._narrow("mlEvent", [query.analytics_ids for query in queries])
            self._narrow("mlArea", [query.areas for query in queries])
        self._narrow("mlSlice", [query.slices for query in queries])
        self._narrow("mlRole", [query.roles for query in queries])
        self.tests.append(lambda instance: any_met(queries, instance.offers))

    def _narrow(self, kind: str, asked: Sequence[frozenset[Hashable]]) -> None:
        if all(asked):
            self.one_of(kind, frozenset().union(*asked))


class Index:
    """The instances by id and by tag. It holds nothing that cannot be rebuilt from the store."""

    def __init__(self) -> None:
        self.instances: dict[str, Instance] = {}
        self._ids: dict[Tag, set[str]] = {}

    def replace(self, old: Instance | None, new: Instance | None) -> None:
        if old and not (new and new.tags is old.tags):
            del self.instances[old.id]
            for tag in old.tags:
                self._ids[tag].remove(old.id)
                if not self._ids[tag]:
                    del self._ids[tag]
        if new:
            if new.id not in self.instances:
                for tag in new.tags:
                    self._ids.setdefault(tag, set()).add(new.id)
            self.instances[new.id] = new

    def tagged(self, tag: Tag) -> Collection[str]:
        return self._ids.get(tag, ())

    def select(self, criteria: Criteria) -> list[Instance]:
        """The matching instances. Only those in the clause with the fewest matches are checked."""
        choices = []
        for clause in criteria.clauses:
            sets = [*filter(None, map(self._ids.get, clause))]
            if not sets:
                return []
            choices.append((sum(map(len, sets)), sets))
        choices.sort(key=itemgetter(0))
        (_, rarest), *others = choices
        found = rarest[0] if len(rarest) == 1 else set[str]().union(*rarest)
        for _, sets in others:
            if len(sets) == 1:
                found = found & sets[0]
            else:
                found = set[str]().union(*[found & each for each in sets])
        selected = list(map(self.instances.__getitem__, found))
        for test in criteria.tests:
            selected = list(filter(test, selected))
        return selected
