"""Emulated links: `python -m benchmarks.links PART`, from the repository.

measured  transfer times against what the link settings predict
study     whether the 138 MB case of TR 22.874 fits, for each --ratios
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness.runs import SCENARIOS, run_scenario
from benchmarks.harness.watched_run import synthetic

LINKS = {
    "10/50 Mbit/s, 40 ms": {"up_mbps": 10, "down_mbps": 50, "delay_ms": 40},
    "50/200 Mbit/s, 15 ± 3 ms": {"up_mbps": 50, "down_mbps": 200, "delay_ms": 15, "jitter_ms": 3},
    "100/100 Mbit/s, 5 ms, 0.1 %": {"up_mbps": 100, "down_mbps": 100, "delay_ms": 5, "loss": 0.001},
    "500/1000 Mbit/s, 2 ms": {"up_mbps": 500, "down_mbps": 1000, "delay_ms": 2},
}


def measured(folder: Path) -> None:
    """The server times each exchange, whatever the client says. Each link has a run to itself."""
    for number, (name, link) in enumerate(LINKS.items()):
        scenario = synthetic(1, 1_000_000, 5) | {"clients": [{"name": "client", "link": link}]}
        answers = run_scenario(scenario, folder / str(number)).events("client_answered")
        taken = [each["seconds"] - each["compute_s"] for each in answers]
        implied = [each["implied_download_s"] + each["implied_upload_s"] for each in answers]
        error = median(real / predicted - 1 for real, predicted in zip(taken, implied, strict=True))
        print(f"{name:28} {median(implied):.3f} s predicted, measured {error:+.1%}", flush=True)


def study(folder: Path, ratios: list[float]) -> None:
    for ratio in ratios:
        setting = f"server.compression={{ratio: {ratio}}}"
        run = run_scenario(SCENARIOS / "study-138mb.yaml", folder / str(ratio), "--set", setting)
        print(f"ratio {ratio}, {run.summary['seconds']:.0f} s")
        # In round 1 the clients build the model from its seed, and download next to nothing.
        for each in sorted(run.events("client_answered", round=2), key=lambda e: e["client"]):
            down, up, compute = (each[f"implied_{k}_s"] for k in ("download", "upload", "compute"))
            print(
                f"  {each['client']:9} {each['bytes_up'] / 1e6:.2f} MB up, "
                f"down {down * 1e3:.1f} ms, up {up * 1e3:.1f} ms, allowed {compute * 500:.1f} ms: "
                f"{'fits' if max(down, up) <= compute / 2 else 'misses'}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["measured", "study"])
    parser.add_argument("--ratios", type=float, nargs="+", default=[13, 13.7])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if options.part == "study":
            study(Path(temporary), options.ratios)
        else:
            measured(Path(temporary))
