"""The registry's Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from nrf.matching.criteria import Index


class RegistryMetrics(Collector):
    def __init__(self, index: Index) -> None:
        self._index = index

    def collect(self) -> Iterator[GaugeMetricFamily]:
        profiles = GaugeMetricFamily("nwdaf_fl_profiles", "NF profiles", labels=["type", "status"])
        kinds = Counter((each.nf_type, each.status) for each in self._index.instances.values())
        for labels, count in kinds.items():
            profiles.add_metric(labels, count)
        yield profiles
