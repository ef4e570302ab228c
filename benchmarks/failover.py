"""Kill each of two NRFs and two FL servers in turn, under load and during a training.

    python -m benchmarks.failover

It needs PostgreSQL's and Redis's programs, and starts servers of its own.
"""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from nwdaf_sbi.http.client import PeerError
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.types.provision import PROVISION
from nwdaf_sbi.types.vendor import VendorMember
from tests.e2e.replicas.deployment import Deployment
from tests.e2e.replicas.machines import Postgres, Redis, until
from tests.nrf.core import INSTANCES, SUBSCRIPTIONS, Core, profile
from tests.support.runs import ROOT, run_scenario

ROUNDS = 240
ROUNDS_PER_S = 2
PAUSES_S = {"registration": 0.01, "status subscription": 0.1, "model subscription": 0.5}
VICTIMS = (
    ("server", "process/", True, "the server that owns the FL process"),
    ("server", "process/", False, "the other server"),
    ("nrf", "outbox", True, "the NRF that notifies"),
    ("nrf", "outbox", False, "the other NRF"),
)


class Load:
    """Creates resources without end, and remembers those that were acknowledged."""

    def __init__(self, nrf, server, callback):
        self._nrf, self._server, self._callback = nrf, server, callback
        self.acknowledged = {kind: [] for kind in PAUSES_S}
        self.unanswered = Counter()

    async def create(self, kind):
        while True:
            reply = None
            with suppress(PeerError):
                reply = await self._request(kind)
            if reply and reply.status == 201:
                self.acknowledged[kind].append(reply.location)
            else:
                self.unanswered[kind] += 1
            await asyncio.sleep(PAUSES_S[kind])

    async def lost(self, kind):
        method = "GET" if kind == "registration" else "DELETE"
        replies = [await self._nrf.call(method, url) for url in self.acknowledged[kind]]
        return sum(reply.status >= 300 for reply in replies)

    def _request(self, kind):
        if kind == "registration":
            new = profile("AMF")
            return self._nrf.call("PUT", f"{INSTANCES}/{new['nfInstanceId']}", new)
        if kind == "status subscription":
            body = {"nfStatusNotificationUri": self._callback, "subscrCond": {"nfType": "SMF"}}
            return self._nrf.call("POST", SUBSCRIPTIONS, body)
        # One that is content with what has been trained already, and so steers nothing.
        event = {
            "mLEvent": "LINE",
            "mLEventFilter": {},
            VendorMember("032473").name: {"maxRounds": 1},
        }
        body = {"mLEventSubscs": [event], "notifUri": self._callback}
        return self._server.call("POST", f"/{PROVISION}/v1/subscriptions", body)


def kill_each(core):
    def round_times():
        finished = core.events("server", "round_finished")
        return [datetime.fromisoformat(each["time"]).timestamp() for each in finished]

    for role, lease, holds, label in VICTIMS:
        holder = core.holder(role, lease)
        living = [each for each in core.replicas[role] if each.popen.poll() is None]
        victim = next(each for each in living if (each is holder) == holds)
        killed = time.time()
        victim.stop(signal.SIGKILL)
        seen = len(round_times())
        resumed = until(lambda seen=seen: round_times()[seen:])[0]
        print(f"Killed {label}: the next round finished after {resumed - killed:.1f} s")
        core.start(role)
        until(lambda seen=seen: round_times()[seen + 15 :])


async def pace(gate):
    for round in range(2, ROUNDS):
        gate.write_text(str(round))
        await asyncio.sleep(1 / ROUNDS_PER_S)


async def under_load(core, folder, gate):
    async with Core(folder) as local:
        callback, _ = await local.inbox()
        load, started = Load(local.api(core.nrf), local.api(core.server), callback), time.time()
        tasks = [asyncio.create_task(each) for each in (pace(gate), *map(load.create, PAUSES_S))]
        await asyncio.to_thread(kill_each, core)
        for task in tasks:
            task.cancel()
        print(f"In {time.time() - started:.0f} s of load:")
        lost = {kind: await load.lost(kind) for kind in PAUSES_S}
        for kind, urls in load.acknowledged.items():
            others = f"{load.unanswered[kind]} not acknowledged"
            print(f"  {kind}: {len(urls)} acknowledged, {lost[kind]} of them lost; {others}")
        return sum(lost.values())


def main(folder):
    os.environ["PYTHONPATH"] = str(ROOT)
    gate = folder / "gate"
    gate.write_text("1")
    scenario = {
        "task": {"file": str(ROOT / "tests" / "replicas" / "gated_task.py"), "gate": str(gate)},
        "server": {"strategy": {"name": "FedAdam"}, "max_rounds": ROUNDS},
        "clients": [{"name": "cell", "count": 4}],
        "processes": 1,
    }
    lease_s = NfSettings.model_fields["lease_s"].default
    with (
        Postgres(durable=True) as postgres,
        Redis(folder) as redis,
        Deployment(folder, scenario, postgres.new_database(), redis.url, lease_s) as core,
    ):
        core.start("nrf", "nrf")
        core.start("server", "server")
        launcher = core.run_clients_and_consumer()
        launcher.until(lambda: core.events("server", "round_finished"))
        lost = asyncio.run(under_load(core, folder, gate))
        gate.write_text(str(ROUNDS))
        launcher.succeeds()
    model = json.loads((folder / "run" / "summary.json").read_text())["model_sha256"]
    same = model == run_scenario(scenario, folder / "unbroken").summary["model_sha256"]
    print(f"The model of round {ROUNDS} is {'' if same else 'NOT '}that of an unbroken run.")
    return 0 if same and not lost else 1


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        raise SystemExit(main(Path(scratch)))
