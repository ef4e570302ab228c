"""Random faults at random moments: `python -m benchmarks.chaos [--runs 100] [--first 1]`.

Each seed gives one scenario. Its run passes if it ends in time, the consumer hears the ending on
its one subscription, the model is finite, no process is left and no log has a traceback. Half of
the runs only kill and restart the server, NRF and consumer, and must also give the unbroken
run's model.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.harness.runs import LINE_TASK, FinishedRun, run_scenario
from nwdaf_ml.model import decode_model

ROUNDS = 8
CLIENTS = [f"site-{number}" for number in range(1, 5)]
CALM = {
    "task": LINE_TASK | {"compute_s": 0.03},
    "nrf": {"heartbeat_s": 1},
    "server": {"strategy": {"name": "FedAdam"}},
    "consumer": {"max_rounds": ROUNDS},
    "clients": [{"name": "site", "count": len(CLIENTS)}],
}


def restart(random: Random) -> dict:
    return {"nf": random.choice(["server", "server", "nrf", "consumer"]), "action": "restart"}


def any_fault(random: Random) -> dict:
    client = {"nf": random.choice(CLIENTS)}
    return random.choice(
        [
            restart(random),
            restart(random),
            {"nf": "nrf", "action": "crash"},
            *(client | {"action": action} for action in ("join", "leave", "crash", "restart")),
            client | {"action": "stall", "seconds": random.choice([0.5, 1.2, None])},
            client | {"action": "corrupt", "how": random.choice(["nan", "shape"]), "rounds": 2},
            client | {"action": "withdraw_consent", "users": random.randint(1, 2)},
            client | {"action": "drift", "data": {"slope": random.uniform(-2, 2)}},
        ]
    )


def scenario_of(seed: int) -> dict:
    random = Random(seed)
    if seed % 2:
        return CALM | {"events": timed(random, restart, random.randint(1, 3))}
    impatient = {"round_deadline_s": 1, "wait_for_clients_s": 1}
    return CALM | {
        "server": CALM["server"] | impatient,
        "consumer": CALM["consumer"] | {"patience_s": 15},
        "clients": [CALM["clients"][0] | {"users": 2}],
        "events": timed(random, any_fault, random.randint(3, 8)),
    }


def timed(random: Random, fault, count: int) -> list[dict]:
    """A strike by the clock lands anywhere in a round. The first is sure to land in the run."""
    moments = [random.uniform(0, 0.4), *(random.uniform(0, 1.5) for _ in range(count - 1))]
    return [fault(random) | {"at_s": round(moment, 3)} for moment in moments]


def check(run: FinishedRun, unbroken_sha256: str | None) -> None:
    if not run.events("subscribed"):
        # Only an NRF that went down for good can keep the consumer from its server.
        assert run.events("strike", target="nrf", action="crash")
        assert run.summary["reason"].startswith("cannot subscribe"), run.summary["reason"]
        return
    endings = {(each["outcome"], each["reason"]) for each in run.events("training_finished")}
    assert (run.summary["outcome"], run.summary["reason"]) in endings, run.summary["reason"]
    assert len({each["process"] for each in run.events("progress")}) == 1
    if run.summary["rounds"]:
        model = decode_model((run.folder / "model.safetensors").read_bytes())
        assert all(np.isfinite(tensor).all() for tensor in model.weights.values())
    assert unbroken_sha256 in (None, run.summary["model_sha256"]), "the model differs"


def trial(seed: int, folder: Path, unbroken_sha256: str) -> Counter:
    try:
        run = run_scenario(scenario_of(seed), folder, status=None)
        check(run, unbroken_sha256 if seed % 2 else None)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        print(f"seed {seed} FAILED, see {folder}: {str(error)[:300]}", flush=True)
        return Counter(["runs that FAILED"])
    strikes = [f"strikes: {each['action']}" for each in run.events("strike", applies=True)]
    counted = Counter([f"runs that passed, outcome {run.summary['outcome']}", *strikes])
    shutil.rmtree(folder)
    return counted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--parallel", type=int, default=3)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    unbroken = run_scenario(CALM, folder / "unbroken").summary["model_sha256"]
    seeds = range(options.first, options.first + options.runs)
    with ThreadPoolExecutor(options.parallel) as pool:
        totals = sum(pool.map(lambda s: trial(s, folder / str(s), unbroken), seeds), Counter())
    for label, count in sorted(totals.items()):
        print(f"{count:5} {label}")
    if totals["runs that FAILED"]:
        raise SystemExit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
