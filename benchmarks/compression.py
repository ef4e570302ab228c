"""Measures compressed FL: `python -m benchmarks.compression PART --out DIR`, from the repository.

    demo      the default scenario in float32 and under `compression: sparse`
    shortest  the shortest float32 run of that scenario that reaches the same SGCS
    speed     the coder alone, on a 138 MB model

Bytes are those of every request and response between any two NFs, with their headers as plain
text. Runs are kept in --out, and one that is already there is not repeated.
"""

import argparse
import bisect
import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness.runs import ROOT, FinishedRun, run_scenario
from nwdaf_ml.compression import Coding, apply_change, encode_change
from nwdaf_ml.synthetic import SyntheticSettings, SyntheticTask
from nwdaf_testbed.scenario.loading import load_scenario

DEMO = ROOT / "nwdaf_testbed" / "demo.yaml"
LARGE = 34_500_000


@dataclass(frozen=True)
class Cost:
    rounds: int
    bytes: int
    sgcs: float


def traced_bytes(entry: dict[str, Any]) -> int:
    messages = [entry[way] for way in ("request", "response") if way in entry]
    headers = [
        f"{name}: {value}\r\n" for each in messages for name, value in each["headers"].items()
    ]
    lines = [entry["method"], entry["url"], str(entry.get("status", "")), *headers]
    return sum(map(len, lines)) + sum(each["bytes"] for each in messages)


def demo_run(asked: argparse.Namespace, compression: str, limit: int | None = None) -> Cost:
    parts = (
        "".join(filter(str.isalnum, compression)),
        limit,
        asked.samples and f"of{asked.samples}",
    )
    folder = asked.out / "-".join(str(part) for part in parts if part)
    kept = folder / "run" / "summary.json"
    # An interrupted run leaves a summary too.
    if not (kept.exists() and json.loads(kept.read_text())["test"]):
        shutil.rmtree(folder / "run", ignore_errors=True)
        settings = [f"server.compression={compression}"]
        if limit:
            settings.append(f"consumer.max_rounds={limit}")
        for client in load_scenario(DEMO).clients if asked.samples else ():
            data = f"clients.{client.name}.data"
            settings += [f"{data}.samples={asked.samples}", f"{data}.validation_samples=256"]
        run_scenario(DEMO, folder, *(part for each in settings for part in ("--set", each)))
    run = FinishedRun(folder / "run", 0, "", "")
    summary, rounds = run.summary, run.summary["rounds"]
    cost = Cost(len(rounds), sum(map(traced_bytes, run.trace)), summary["test"])
    down, up = (sum(each[way] for each in rounds) for way in ("bytes_down", "bytes_up"))
    print(
        f"{compression:8} {cost.rounds:3} rounds ({summary['outcome']})"
        f"  down {down:>11,}  up {up:>11,}  in all {cost.bytes:>11,}"
        f"  SGCS: validation {rounds[-1]['validation']:.4f}, test {cost.sgcs:.4f}",
        flush=True,
    )
    return cost


def demo(asked: argparse.Namespace) -> None:
    plain, small = demo_run(asked, "none"), demo_run(asked, asked.compression)
    print(f"{plain.bytes / small.bytes:.1f}x fewer bytes, for {plain.sgcs - small.sgcs:.4f} SGCS")


def shortest(asked: argparse.Namespace) -> None:
    """By bisection. Each run has its own round limit, and so a whole learning-rate schedule."""
    small, full = demo_run(asked, asked.compression), demo_run(asked, "none")
    if full.sgcs < small.sgcs:
        print("no float32 run within the scenario's round limit reaches that SGCS")
        return
    limit = bisect.bisect_left(
        range(full.rounds),
        small.sgcs,
        lo=1,
        key=lambda rounds: demo_run(asked, "none", rounds).sgcs,
    )
    plain = full if limit == full.rounds else demo_run(asked, "none", limit)
    print(f"{plain.bytes / small.bytes:.1f}x fewer bytes than {limit} rounds in float32")


def speed(_: argparse.Namespace) -> None:
    base = SyntheticTask(SyntheticSettings(parameters=LARGE)).initial_model({}, 1).weights
    target = {name: tensor * 1.01 for name, tensor in base.items()}
    for ratio in (13, 26):
        encoding, decoding, residual = [], [], None
        for _run in range(3):
            started = time.process_time()
            content, residual = encode_change(base, target, Coding(ratio=ratio), residual)
            encoded = time.process_time()
            apply_change(base, content)
            encoding.append(encoded - started)
            decoding.append(time.process_time() - encoded)
        print(
            f"ratio {ratio}: got {4 * LARGE / len(content):.2f},"
            f" encode {median(encoding):.2f} s, decode {median(decoding):.2f} s of CPU"
        )


if __name__ == "__main__":
    parts = {"demo": demo, "shortest": shortest, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--compression", default="sparse", help="as in a scenario")
    parser.add_argument("--samples", type=int, help="per client, instead of the scenario's")
    parser.add_argument("--out", type=Path, default=Path("runs/compression"))
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
