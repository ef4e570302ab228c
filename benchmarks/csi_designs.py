"""Designs of the CSI model, on validation data: `python -m benchmarks.csi_designs [DESIGN...]`.

A design is keys of `task`, such as "backbone=cnn width=32". Each is federated on the demo's
clients with 5,000 samples each, and scored on UMa samples of the consumer that are not its test
data.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.csi_federation import DEMO, ScenarioFederation
from csi_feedback.model.cost import cost_of

DESIGNS = [
    "backbone=mlp",
    "quantizer=scalar",
    "quantizer=vector",
    "backbone=transformer width=32",
    "backbone=cnn width=32",
    "peaks=0",
    "front_end=aligned",
    "front_end=none",
]


def measure(rounds: int, design: str) -> str:
    keys = [f"task.{key}" for key in design.split()]
    keys += [f"clients.{client}.data.samples=5000" for client in range(4)]
    federation = ScenarioFederation(DEMO, keys)
    validation = federation.consumer_data("monitor", validation_samples=1000)
    start = time.process_time()
    model = federation.train(rounds)
    seconds, cost = time.process_time() - start, cost_of(federation.task.codec(model).module)
    sgcs = federation.score(model, [validation])["sgcs"]
    gain = sgcs - federation.task.baseline(model, validation).value
    return (
        f"{sgcs:.4f} ({gain:+.4f})  {cost.parameters:>9,} parameters  "
        f"{(cost.encoder_flops + cost.decoder_flops) / 1e6:5.1f} MFLOPs  {seconds:3.0f} s  {design}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", default=DESIGNS)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for line in pool.map(partial(measure, options.rounds), options.designs):
            print(line, flush=True)


if __name__ == "__main__":
    main()
