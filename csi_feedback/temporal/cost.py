"""Floating-point operations of the models that compute with complex tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from csi_feedback.model.cost import flops_of
from csi_feedback.temporal.predictors import Predictor
from csi_feedback.temporal.tracker import Tracker

# By these slots the layout of a report has settled into a short cycle.
_SETTLED_SLOTS = range(40, 48)


def tracker_flops(tracker: Tracker) -> tuple[int, int]:
    """The UE's and the network's, for one layer in a mean slot. The UE also runs the decoder."""

    def side(slot: int, encodes: bool) -> Callable[[Tensor], Tensor]:
        def run(samples: Tensor) -> Tensor:
            forecast = tracker.forecast(tracker.start(len(samples)), slot)
            fields = torch.zeros(len(samples), len(tracker.widths(slot)), dtype=torch.long)
            if encodes:
                fields = tracker.encode(forecast, samples, slot)[0]
            state = tracker.decode(forecast, fields, torch.zeros(len(samples), dtype=torch.bool))
            return fields if encodes else tracker.grid.to_ports(tracker.samples(state))

        return run

    shape = (tracker.subbands, 2, tracker.geometry.ports // 2)
    ue, network = (
        sum(_per_sample(side(slot, encodes), shape) for slot in _SETTLED_SLOTS)
        for encodes in (True, False)
    )
    return ue // len(_SETTLED_SLOTS), network // len(_SETTLED_SLOTS)


def predictor_flops(predictor: Predictor) -> int:
    shape = (predictor.settings.observed, predictor.subbands, predictor.geometry.ports)
    return _per_sample(predictor, shape)


@torch.no_grad()
def _per_sample(function: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> int:
    """The FLOPs for one sample. Subtracting two batch sizes removes the fixed work."""
    totals = []
    for count in (1, 2):
        with _ComplexCounter() as more:  # type: ignore[no-untyped-call]
            total = flops_of(function, torch.ones(count, *shape, dtype=torch.complex64))
        totals.append(total + more.total)
    return int(totals[1] - totals[0])


class _ComplexCounter(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Counts the extra operations on complex numbers, which `flops_of` counts as real."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name == "_linalg_solve_ex":
            self.total += 8 * args[0].numel() * args[0].shape[-1] // 3 + 8 * args[0].numel()
        elif isinstance(result, Tensor) and result.is_complex():
            if name in ("mm", "bmm"):
                self.total += 6 * result.numel() * args[0].shape[-1]
            elif name in ("mul", "div", "add", "sub"):
                self.total += (5 if name == "mul" else 1) * result.numel()
        return result
