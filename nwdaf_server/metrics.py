"""What Prometheus learns of the FL processes. Each is reported by the replica that runs it."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_server.training.manager import ProcessManager

_ROUND_SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)


class FlMetrics(Collector):
    """The Prometheus metrics of rounds and processes."""

    def __init__(self, nf: NetworkFunction, processes: ProcessManager) -> None:
        self._processes = processes
        registry = nf.metrics
        self._seconds = Histogram(
            "nwdaf_fl_round_seconds", "Finished rounds", buckets=_ROUND_SECONDS, registry=registry
        )
        self._bytes = Counter(
            "nwdaf_fl_round_bytes", "Bytes to and from clients", ["direction"], registry=registry
        )
        self._updates = Counter(
            "nwdaf_fl_client_rounds", "Clients asked in rounds", ["result"], registry=registry
        )
        registry.register(self)
        nf.on_event.append(self._count)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["analytics_id", "process"]
        training = GaugeMetricFamily("nwdaf_fl_training", "1 while it trains", labels=labels)
        rounds = GaugeMetricFamily("nwdaf_fl_round", "Its last round", labels=labels)
        clients = GaugeMetricFamily("nwdaf_fl_clients", "Clients that take part", labels=labels)
        score = GaugeMetricFamily(
            "nwdaf_fl_validation", "The last model's score", labels=[*labels, "metric"]
        )
        for runner in self._processes.runners.values():
            spec, state = runner.spec, runner.state
            own, metric = [spec.analytics_id, spec.ml_corre_id], runner.task.metric
            training.add_metric(own, state.phase != "idle")
            rounds.add_metric(own, state.round)
            clients.add_metric(own, len(state.members.taking_part))
            if metric and state.scored and (value := state.scored.score.value(metric)) is not None:
                score.add_metric([*own, metric.name], value)
        yield from (training, rounds, clients, score)

    def _count(self, event: str, fields: dict[str, Any]) -> None:
        if event == "round_finished":
            self._seconds.observe(fields["seconds"])
            self._bytes.labels("down").inc(fields["bytes_down"])
            self._bytes.labels("up").inc(fields["bytes_up"])
            self._updates.labels("counted").inc(len(fields["clients"]))
            self._updates.labels("missed").inc(len(fields["missed"]))
