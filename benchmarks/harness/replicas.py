"""Two NRFs and two FL servers as processes, each pair behind one address."""

import json
from contextlib import ExitStack
from itertools import count

from benchmarks.harness.machines import Balancer, addresses, nwdaf_fl, page
from benchmarks.harness.runs import ROOT

_PORTS = {"nrf": 29510, "server": 29520}
_METRICS_PORT = 29590
_VARIABLES = {"PYTHONPATH": str(ROOT)}


class Deployment(ExitStack):
    def __init__(self, folder, scenario, database_url, redis_url, lease_s):
        super().__init__()
        self._folder, self._scenario = folder, scenario
        self._addresses, self._numbers = addresses(), count()
        self._fronts = {role: next(self._addresses) for role in _PORTS}
        self.nrf, self.server = (f"http://{self._fronts[r]}:{port}" for r, port in _PORTS.items())
        self._shared = {"database_url": database_url, "redis_url": redis_url, "lease_s": lease_s}
        self._balancers = {
            role: self.enter_context(Balancer(self._fronts[role], port))
            for role, port in _PORTS.items()
        }
        self.replicas = {role: [] for role in _PORTS}
        self._address_of = {}
        (folder / "core.json").write_text(json.dumps(scenario))

    def start(self, *roles):
        """Add replicas, and return once they are ready."""
        started = [(role, self._start(role)) for role in roles]
        for role, process in started:
            address = self._address_of[process]
            process.until(lambda at=address: page(f"http://{at}:{_METRICS_PORT}/readyz"))
            self.readmit(role, process)

    def readmit(self, role, process):
        self._balancers[role].backends.append((self._address_of[process], _PORTS[role]))

    def withdraw(self, role, process):
        """What Kubernetes does about a pod that has ended or fails its probe."""
        self._balancers[role].remove((self._address_of[process], _PORTS[role]))

    def url_of(self, role, process):
        return f"http://{self._address_of[process]}:{_PORTS[role]}"

    def holder(self, role, lease):
        """The replica that took last a lease whose name starts so."""
        taken = [
            (event["time"], position)
            for position, process in enumerate(self.replicas[role])
            for event in process.events("lease_taken")
            if event["lease"].startswith(lease)
        ]
        return self.replicas[role][max(taken)[1]] if taken else None

    def events(self, role, message, **fields):
        found = (e for process in self.replicas[role] for e in process.events(message, **fields))
        return sorted(found, key=lambda event: event["time"])

    def run_clients_and_consumer(self):
        """The launcher runs them, into the folder `run`."""
        outside = self._scenario | {"nrf": {"url": self.nrf}, "server": {"external": True}}
        (self._folder / "outside.json").write_text(json.dumps(outside))
        arguments = ["run", self._folder / "outside.json", "--out", self._folder / "run"]
        launcher = self.enter_context(nwdaf_fl(arguments, self._folder / "run.log", _VARIABLES))
        self.callback(launcher.stop)
        return launcher

    def _start(self, role):
        address, name = next(self._addresses), f"{role}-{next(self._numbers)}"
        settings = self._shared | {
            "host": address,
            "advertise": self._fronts[role],
            "metrics_port": _METRICS_PORT,
            "nrf": self.nrf,
            "state_dir": self._folder / name,
        }
        variables = {f"NWDAF_FL_{key.upper()}": str(value) for key, value in settings.items()}
        arguments = ["serve", role, "--scenario", self._folder / "core.json"]
        log = self._folder / f"{name}.log"
        process = self.enter_context(nwdaf_fl(arguments, log, variables | _VARIABLES))
        self.replicas[role].append(process)
        self._address_of[process] = address
        return process
