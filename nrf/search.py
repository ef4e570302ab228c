"""NFDiscover (TS 29.510 clause 5.3.2.2)."""

from itertools import accumulate, takewhile
from operator import attrgetter

import orjson

from nrf.audience import Requester
from nrf.coverage import Slices, plmn_key
from nrf.criteria import Index
from nrf.policy import barred, false_claim
from nrf.query import DiscoveryQuery
from nrf.settings import NrfSettings
from nwdaf_sbi.authorization import Caller
from nwdaf_sbi.problem import Problem
from nwdaf_sbi.types.common import common_features
from nwdaf_sbi.types.nrf import SERVICE_MAP_IN_DISCOVERY

_QUERY_ENA_PH2 = 1 << 16
DISCOVERY_FEATURES = f"{SERVICE_MAP_IN_DISCOVERY | _QUERY_ENA_PH2:x}"

_RANK = attrgetter("rank")


class Search:
    def __init__(self, index: Index, settings: NrfSettings) -> None:
        self._index = index
        self._settings = settings
        self._home_plmns = {plmn_key(settings.plmn)}

    def result(self, query: DiscoveryQuery, caller: Caller | None) -> bytes:
        """The SearchResult, put together from profiles that are already serialized."""
        who = self._requester(query, caller)
        names = set(query.service_names or ())
        as_map = bool(common_features(query.requester_features, SERVICE_MAP_IN_DISCOVERY))
        views, limit = [], query.limit
        for instance in sorted(self._index.select(query.criteria()), key=_RANK):
            if (services := instance.open_to(who, names)) is not None:
                views.append(instance.view(services, as_map))
                if len(views) == limit:
                    break
        rest: dict[str, object] = {
            "validityPeriod": self._settings.validity_period_s,
            "nrfSupportedFeatures": DISCOVERY_FEATURES,
        }
        if query.model_extra:
            rest["ignoredQueryParams"] = list(query.model_extra)
        if size_kb := query.max_payload_size_ext or query.max_payload_size:
            room = 1000 * size_kb - len(orjson.dumps(rest)) - len('"nfInstances":[],')
            if sum(map(len, views)) + len(views) > room:
                sizes = accumulate(len(view) + 1 for view in views)
                del views[len(list(takewhile(lambda size: size <= room, sizes))) :]
        rest["nfInstances"] = orjson.Fragment(b"[" + b",".join(views) + b"]")
        return orjson.dumps(rest)

    def _requester(self, query: DiscoveryQuery, caller: Caller | None) -> Requester:
        nf_id, nf_type = query.requester_nf_instance_id, query.requester_nf_type
        if claim := false_claim(caller, nf_id, nf_type):
            raise Problem(403, None, claim)
        if barred(self._settings, nf_type, query.target_nf_type):
            detail = f"an NF of type {nf_type} may not discover NFs of type {query.target_nf_type}"
            raise Problem(403, None, detail)
        # What the query leaves out is taken from the requester's own profile.
        known = self._index.instances.get(caller.nf_id if caller else nf_id or "")
        own = known.as_requester if known else Requester(nf_type, self._home_plmns)
        plmns, slices = query.requester_plmn_list, query.requester_snssais
        return Requester(
            nf_type,
            set(map(plmn_key, plmns)) if plmns else own.plmns,
            query.requester_nf_instance_fqdn or own.fqdn,
            Slices(slices) if slices else own.slices,
        )
