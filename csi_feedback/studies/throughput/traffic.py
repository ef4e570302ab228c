"""Full buffer and FTP model 1 (TR 36.814 clause A.2.1.3), served by a scheduler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from csi_feedback.studies.throughput.scheduler import Scheduler

FILE_BITS = 4e6
STEP_S = 0.005
"""A cell keeps a decision for this long."""

_WARM_UP_SHARE = 0.2
_FAIRNESS_STEPS = 20
_FIRST_AVERAGE = 1e6
_LOWEST_AVERAGE = 1e4
_LEAKAGES, _LATER_LAYERS = (0.001, 0.005, 0.02), (1.0, 0.3, 0.1)
# Keeps a starved user from deciding the tuning alone.
_LOWEST_MBPS = 0.5


@dataclass(frozen=True)
class TrafficResult:
    rates: NDArray[Any]
    """In Mbit/s: of each user, or of each file as its user perceived it."""
    cells: NDArray[Any]
    """The cell behind each rate."""
    utilisation: float
    """The share of the time in which a cell transmits."""


def full_buffer(scheduler: Scheduler, steps: int) -> TrafficResult:
    serving = scheduler.drop.serving
    users, averages = torch.arange(len(serving)), torch.full((len(serving),), _FIRST_AVERAGE)
    total, first = torch.zeros(len(serving)), int(_WARM_UP_SHARE * steps)
    for step in range(steps):
        rates = scheduler.serve(users, 1 / averages.clamp(min=_LOWEST_AVERAGE))
        averages += (rates - averages) / _FAIRNESS_STEPS
        total += rates * (step >= first)
    return TrafficResult(total.numpy() / (steps - first) / 1e6, serving.numpy(), 1.0)


def ftp(scheduler: Scheduler, files_per_s: float, steps: int, seed: int) -> TrafficResult:
    """Files reach each cell at `files_per_s`, each at the place of one of the drop's users.

    The seed alone decides the arrivals. A file that is unfinished at the end counts with the rate
    that it had so far, and one from the warm-up does not count.
    """
    drop, random = scheduler.drop, np.random.default_rng(seed)
    cell_count, first = len(drop.channels), int(_WARM_UP_SHARE * steps)
    arrivals = random.poisson(files_per_s * cell_count * STEP_S, steps)
    starts = torch.from_numpy(np.repeat(np.arange(steps), arrivals))
    users = torch.from_numpy(random.integers(len(drop.serving), size=len(starts)))
    left, seconds = torch.full((len(users),), FILE_BITS), torch.zeros(len(users))
    averages, busy = torch.full_like(left, _FIRST_AVERAGE), 0
    for step in range(steps):
        flows = ((starts <= step) & (left > 0)).nonzero()[:, 0]
        if len(flows) == 0:
            continue
        rates = scheduler.serve(users[flows], 1 / averages[flows].clamp(min=_LOWEST_AVERAGE))
        seconds[flows] += (left[flows] / rates).clamp(max=STEP_S)
        left[flows] = (left[flows] - rates * STEP_S).clamp(min=0)
        averages[flows] += (rates - averages[flows]) / _FAIRNESS_STEPS
        busy += len(torch.unique(drop.serving[users[flows]])) * (step >= first)
    counted = starts >= first
    rates = ((FILE_BITS - left) / seconds)[counted] / 1e6
    cells = drop.serving[users[counted]]
    return TrafficResult(rates.numpy(), cells.numpy(), busy / cell_count / (steps - first))


def tuned(scheduler: Scheduler, serve: Callable[[Scheduler], TrafficResult]) -> dict[str, float]:
    """The settings with the best proportional-fair utility, found one after the other."""

    @cache
    def utility(leakage: float, later: float) -> float:
        served = serve(replace(scheduler, leakage=leakage, later_layers=later))
        return float(np.log(served.rates + _LOWEST_MBPS).sum())

    choices = _LATER_LAYERS if scheduler.reported.shape[1] > 1 else _LATER_LAYERS[:1]
    later = max(choices, key=lambda each: utility(_LEAKAGES[1], each))
    return {"leakage": max(_LEAKAGES, key=lambda each: utility(each, later)), "later_layers": later}
