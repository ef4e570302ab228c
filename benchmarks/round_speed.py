"""A round with four clients and no training, here and on Flower's own transports.

From the repository: `python -m benchmarks.round_speed [--no-superlink]`. Each figure is the
median time from one global model to the next, without the first round; for a small model, the
median of three turns on each side. Our side is a plain `nwdaf-fl run`, with its
NRF, stored state, digests and trace.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from itertools import count, pairwise
from pathlib import Path
from statistics import median

import psutil
from tenacity import retry, stop_after_delay, wait_fixed

from benchmarks.harness.runs import run_scenario
from benchmarks.harness.watched_run import synthetic
from nwdaf_sbi.http.ports import reserve_port

CLIENTS = 4
PEER = Path(__file__).with_name("flower_peer")


def round_seconds(stamps: list[float]) -> float:
    return median(later - earlier for earlier, later in pairwise(stamps))


def ours(folder: Path, parameters: int, rounds: int, **keys) -> float:
    run = run_scenario(synthetic(CLIENTS, parameters, rounds + 1) | keys, folder)
    assert all(len(clients) == CLIENTS for clients in run.clients_by_round)
    return round_seconds([event["time"] for event in run.events("round_finished")])


def free_port() -> int:
    with reserve_port("127.0.0.1") as holder:
        return holder.getsockname()[1]


@retry(wait=wait_fixed(0.1), stop=stop_after_delay(60), reraise=True)
def await_port(port: int) -> None:
    socket.create_connection(("127.0.0.1", port)).close()


@contextmanager
def flower_processes(folder: Path, sizes: str):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(folder),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "PEER_SIZES": sizes,
        "PEER_STAMPS": str(folder / "stamps"),
    }
    started = []

    def start(*command) -> None:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started.append(psutil.Popen(list(map(str, command)), env=environment, cwd=folder, **quiet))

    try:
        yield start
    finally:
        for process in started:
            with suppress(psutil.NoSuchProcess):
                for each in (*process.children(recursive=True), process):
                    each.kill()
            process.wait()


def start_grpc(start, folder: Path, port: int) -> None:
    start(sys.executable, PEER / "peer.py", "server", f"127.0.0.1:{port}")
    await_port(port)
    for _ in range(CLIENTS):
        start(sys.executable, PEER / "peer.py", "client", f"127.0.0.1:{port}")


def start_superlink(start, folder: Path, port: int) -> None:
    address, local = f"127.0.0.1:{port}", ("--insecure", "--host", "127.0.0.1", "--port")
    (folder / "config.toml").write_text(
        f'superlink = {{default = "peer", peer = {{address = "{address}", insecure = true}}}}\n'
    )
    start("flower-superlink", *local, port)
    await_port(port)
    for _ in range(CLIENTS):
        start("flower-supernode", "--superlink", address, *local, free_port())
    start("flwr", "run", PEER, "peer")


def flower(launch, folder: Path, parameters: int, rounds: int) -> float:
    stamps, give_up = folder / "stamps", time.monotonic() + 60 + 30 * min(rounds, 3)
    folder.mkdir()
    stamps.touch()
    with flower_processes(folder, f"{CLIENTS} {parameters} {rounds + 1}") as start:
        launch(start, folder, free_port())
        # The first stamp is that of the initial model.
        while len(times := stamps.read_text().split()[1:]) <= rounds:
            if time.monotonic() > give_up:
                raise SystemExit(f"Flower finished only {len(times)} rounds")
            time.sleep(0.2)
    return round_seconds(list(map(float, times)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parameters", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--superlink", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    for parameters in options.parameters:
        rounds, turns = (40, 3) if parameters < 5_000_000 else (6, 1)
        seconds = defaultdict(list)
        with tempfile.TemporaryDirectory() as temporary:
            folders = (Path(temporary, str(number)) for number in count())
            for _ in range(turns):
                seconds["nwdaf-fl"].append(ours(next(folders), parameters, rounds))
                seconds["Flower, gRPC"].append(
                    flower(start_grpc, next(folders), parameters, rounds)
                )
            # Flower has a process for each client. By default ours share one for each core.
            apart = ours(next(folders), parameters, rounds, processes=CLIENTS)
            seconds["nwdaf-fl, a process each"].append(apart)
            if options.superlink:
                seconds["Flower, SuperLink"].append(
                    flower(start_superlink, next(folders), parameters, 2)
                )
        print(f"{parameters:,} parameters")
        for name, each in seconds.items():
            ratio = median(each) / median(seconds["nwdaf-fl"])
            print(f"  {name:<26}{median(each):8.3f} s a round {ratio:8.1f}x", flush=True)


if __name__ == "__main__":
    main()
