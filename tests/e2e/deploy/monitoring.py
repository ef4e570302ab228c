"""A real Prometheus scrapes the pods, and answers the dashboard's queries."""

import json
from urllib.parse import urlencode

from benchmarks.harness.machines import Process, addresses, page
from benchmarks.harness.needs import need
from tests.e2e.deploy.containers import CHART


def assert_dashboard_shows_data(folder, pods):
    targets = [f"{pod.address}:{pod.port('metrics')}" for pod in pods]
    job = {"job_name": "pods", "scrape_interval": "1s", "static_configs": [{"targets": targets}]}
    (folder / "prometheus.json").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"{next(addresses())}:9090"
    command = [
        need("prometheus"),
        "--config.file=prometheus.json",
        f"--web.listen-address={address}",
    ]
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert queries

    def answer(query):
        query = query.replace("$__rate_interval", "1m").replace("$namespace", ".*")
        reply = page(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
        return reply and json.loads(reply)["data"]["result"]

    with Process(command, folder / "prometheus.txt", cwd=folder) as prometheus:
        for query in queries:
            prometheus.until(lambda query=query: answer(query))
