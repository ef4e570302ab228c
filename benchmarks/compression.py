"""Measures compressed FL: `python -m benchmarks.compression PART`, from the repository.

    demo      the default scenario in float32 and under `compression: sparse`
    shortest  the shortest float32 run of that scenario that reaches the same SGCS
    speed     the coder alone, and rounds with a large synthetic model

Runs are kept in --out, and one that is already there is not repeated.
"""

import argparse
import bisect
import json
import time
from pathlib import Path
from statistics import median
from typing import Any

from nwdaf_ml.compression import Coding, apply_change, encode_change
from nwdaf_ml.synthetic import SyntheticSettings, SyntheticTask
from tests.support.runs import ROOT, run_scenario

DEMO = ROOT / "nwdaf_testbed" / "demo.yaml"
LARGE = 34_500_000


def summary_of(scenario: Any, folder: Path, *settings: str) -> dict[str, Any]:
    kept = folder / "run" / "summary.json"
    if not kept.exists():
        run_scenario(scenario, folder, *(part for each in settings for part in ("--set", each)))
    summary = json.loads(kept.read_text())
    totals = {
        way: sum(each[way] for each in summary["rounds"]) for way in ("bytes_down", "bytes_up")
    }
    return summary | totals | {"bytes": sum(totals.values())}


def demo_run(out: Path, compression: str, rounds: int | None = None) -> dict[str, Any]:
    limit = [f"consumer.max_rounds={rounds}"] if rounds else []
    name = "".join(filter(str.isalnum, compression)) + (f"-{rounds}" if rounds else "")
    summary = summary_of(DEMO, out / name, f"server.compression={compression}", *limit)
    print(
        f"{compression:10} {len(summary['rounds']):3} rounds ({summary['outcome']})"
        f"  down {summary['bytes_down']:>11,}  up {summary['bytes_up']:>11,}"
        f"  test SGCS {summary['test']:.4f}  {summary['seconds']:.0f} s",
        flush=True,
    )
    return summary


def demo(out: Path, compression: str) -> None:
    plain, small = demo_run(out, "none"), demo_run(out, compression)
    lost = plain["test"] - small["test"]
    print(f"{plain['bytes'] / small['bytes']:.1f}x fewer bytes, for {lost:.4f} SGCS")


def shortest(out: Path, compression: str) -> None:
    """By bisection. Each run has its own round limit, and so a whole learning-rate schedule."""
    small, limits = demo_run(out, compression), range(1, len(demo_run(out, "none")["rounds"]) + 1)
    place = bisect.bisect_left(
        limits, small["test"], key=lambda rounds: demo_run(out, "none", rounds)["test"]
    )
    if place == len(limits):
        print("no float32 run within the scenario's round limit reaches that SGCS")
        return
    plain = demo_run(out, "none", limits[place])
    print(f"{plain['bytes'] / small['bytes']:.1f}x fewer bytes than {limits[place]} float32 rounds")


def speed(out: Path, compression: str) -> None:
    base = SyntheticTask(SyntheticSettings(parameters=LARGE)).initial_model({}, 1).weights
    target = {name: tensor * 1.01 for name, tensor in base.items()}
    for ratio in (10, 13, 16, 26):
        started = time.process_time()
        content, _ = encode_change(base, target, Coding(ratio=ratio))
        encoded = time.process_time()
        apply_change(base, content)
        print(
            f"ratio {ratio}: got {4 * LARGE / len(content):.2f}, encode {encoded - started:.2f} s,"
            f" decode {time.process_time() - encoded:.2f} s of CPU"
        )
    scenario = {
        "task": {"name": "synthetic", "parameters": LARGE},
        "consumer": {"max_rounds": 4},
        "clients": [{"name": "ue", "count": 2}],
    }
    for name, setting in (("large-none", "none"), ("large-13", "{ratio: 13}")):
        later = summary_of(scenario, out / name, f"server.compression={setting}")["rounds"][1:]
        figures = {
            key: median(r[key] for r in later) for key in ("bytes_down", "bytes_up", "seconds")
        }
        print(f"{setting:12} a round of 2 clients: {figures}")


if __name__ == "__main__":
    parts = {"demo": demo, "shortest": shortest, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--compression", default="sparse", help="as in a scenario")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    parts[arguments.part](arguments.out, arguments.compression)
