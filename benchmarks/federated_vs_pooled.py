"""FedAvg on the demo scenario against pooled data, and against each client alone.

From the repository: `python -m benchmarks.federated_vs_pooled [--seeds 1 2 3]`. Every column
takes the same total of optimizer steps, delivers the round that validates best, and is scored
once on the consumer's test data.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks.csi_federation import DEMO, ScenarioFederation
from nwdaf_testbed.scenario.loading import load_scenario


def measure(overrides: list[str], seed: int, column: str) -> float:
    federation = ScenarioFederation(DEMO, [*overrides, f"seed={seed}"])
    test = federation.consumer_data("test")
    if column == "eType II":
        return federation.task.baseline(federation.initial_model(), test).value
    if column == "pooled":
        federation = federation.as_one_client(list(range(len(federation.names))))
    elif column != "federated":
        federation = federation.as_one_client([federation.names.index(column)])
    models = federation.models(federation.rounds)
    best = max(models, key=lambda model: federation.score(model)["sgcs"])
    return federation.score(best, [test])["sgcs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    clients = [name for client in load_scenario(DEMO, options.set).clients for name in client.names]
    columns = ["eType II", "federated", "pooled", *clients]

    def show(label: object, cells: list) -> None:
        print(f"{label:<6}" + "".join(f"{cell:>11}" for cell in cells), flush=True)

    show("seed", columns)
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        # The codebook goes first, so that each seed's data is generated once.
        seeds = options.seeds
        baselines = list(pool.map(partial(measure, options.set, column=columns[0]), seeds))
        jobs = [[pool.submit(measure, options.set, s, c) for c in columns[1:]] for s in seeds]
        rows = []
        for seed, baseline, row in zip(seeds, baselines, jobs, strict=True):
            rows.append([baseline, *(job.result() for job in row)])
            show(seed, [f"{value:.4f}" for value in rows[-1]])
    show("mean", [f"{value:.4f}" for value in np.mean(rows, 0)])


if __name__ == "__main__":
    main()
