"""The job as a plain PyTorch loop, with one process for each core. No system can be faster."""

import multiprocessing
import time

import torch

from benchmarks.simulator_job.learning import accuracy, build_network, network_with, train
from nwdaf_testbed.launcher.plan import core_count


def score_and_train(weights: dict, clients: range) -> tuple[float, dict]:
    """Return the sum of these clients' scores, and the sum of their trained weights."""
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    score, total = 0.0, dict.fromkeys(weights, 0)
    for client in clients:
        network = network_with(tensors)
        score += accuracy(network, client)
        for name, tensor in train(network, client).items():
            total[name] += tensor.numpy()
    return score, total


def run_loop(clients: int, rounds: int) -> list[tuple[float, float]]:
    """Return the end time and the accuracy of each round."""
    weights = {name: tensor.numpy() for name, tensor in build_network().state_dict().items()}
    cores, finished = core_count(), []
    with multiprocessing.get_context("spawn").Pool(cores, torch.set_num_threads, [1]) as pool:
        for _ in range(rounds):
            shares = [(weights, range(core, clients, cores)) for core in range(cores)]
            scores, totals = zip(*pool.starmap(score_and_train, shares), strict=True)
            weights = {name: sum(total[name] for total in totals) / clients for name in weights}
            finished.append((time.time(), sum(scores) / clients))
    return finished
