"""Kill each of two NRFs and two FL servers in turn, under load and during a training.

    python -m benchmarks.failover

It needs PostgreSQL's and Redis's programs, and starts servers of its own.
"""

import asyncio
import json
import os
import signal
import time
import uuid
from collections import Counter
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.responses import Response

from benchmarks.harness.machines import Postgres, Redis, until
from benchmarks.harness.replicas import Deployment
from benchmarks.harness.runs import GATED_TASK_FILE, ROOT, run_scenario
from nwdaf_sbi.host import Host
from nwdaf_sbi.http.client import PeerError, SbiClient
from nwdaf_sbi.http.ports import reserve_port
from nwdaf_sbi.http.serving import listening
from nwdaf_sbi.settings import NfSettings
from nwdaf_sbi.types.provision import PROVISION
from nwdaf_sbi.types.vendor import VendorMember

INSTANCES = "/nnrf-nfm/v1/nf-instances"
SUBSCRIPTIONS = "/nnrf-nfm/v1/subscriptions"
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

    def __init__(self, host, nrf, server, callback):
        self._nrf, self._server, self._callback = nrf, server, callback
        self._client = SbiClient("AMF-load", lambda http1: host.http_client(http1, None), None)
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
        lost = 0
        for url in self.acknowledged[kind]:
            try:
                await self._client.call(method, url)
            except PeerError as error:
                if error.reply is None:
                    raise
                lost += 1
        return lost

    def _request(self, kind):
        if kind == "registration":
            new = {
                "nfInstanceId": str(uuid.uuid4()),
                "nfType": "AMF",
                "nfStatus": "REGISTERED",
                "ipv4Addresses": ["127.0.0.1"],
            }
            return self._client.call("PUT", f"{self._nrf}{INSTANCES}/{new['nfInstanceId']}", new)
        if kind == "status subscription":
            body = {"nfStatusNotificationUri": self._callback, "subscrCond": {"nfType": "SMF"}}
            return self._client.call("POST", self._nrf + SUBSCRIPTIONS, body)
        # One that is content with what has been trained already, and so steers nothing.
        event = {
            "mLEvent": "LINE",
            "mLEventFilter": {},
            VendorMember("032473").name: {"maxRounds": 1},
        }
        body = {"mLEventSubscs": [event], "notifUri": self._callback}
        return self._client.call("POST", f"{self._server}/{PROVISION}/v1/subscriptions", body)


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


async def under_load(core, gate):
    async with AsyncExitStack() as stack:
        port = stack.enter_context(reserve_port("127.0.0.1")).getsockname()[1]
        await stack.enter_async_context(listening(Response(status_code=204), "127.0.0.1", port))
        load = Load(Host(), core.nrf, core.server, f"http://127.0.0.1:{port}/callback")
        started = time.time()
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
    gate.write_text("2")
    scenario = {
        "task": {"file": GATED_TASK_FILE, "gate": str(gate)},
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
        lost = asyncio.run(under_load(core, gate))
        gate.write_text(str(ROUNDS))
        launcher.succeeds()
    model = json.loads((folder / "run" / "summary.json").read_text())["model_sha256"]
    same = model == run_scenario(scenario, folder / "unbroken").summary["model_sha256"]
    print(f"The model of round {ROUNDS} is {'' if same else 'NOT '}that of an unbroken run.")
    return 0 if same and not lost else 1


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        raise SystemExit(main(Path(scratch)))
