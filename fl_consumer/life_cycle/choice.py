"""Which model to use. This is the whole policy, and it has no state."""

from collections.abc import Iterable, Sequence

import numpy as np

from fl_consumer.life_cycle.held_model import HeldModel
from fl_consumer.life_cycle.messages import Budget

_STANDARD_ERRORS = 2


def suits(model: HeldModel, budget: Budget) -> bool:
    """A model suits any condition that it says nothing about."""
    cost = model.scheme.cost
    limits = (
        (model.scheme.bits, budget.maxBits),
        (cost.encoder_flops if cost else 0, budget.maxEncoderFlops),
        (cost.parameters if cost else 0, budget.maxParameters),
    )
    return all(limit is None or need <= limit for need, limit in limits) and all(
        value in model.conditions.get(name, [value]) for name, value in budget.conditions.items()
    )


def fallbacks_within(fallbacks: Iterable[HeldModel], bits: int) -> list[HeldModel]:
    """Those that fit, with the largest last, or else the smallest alone."""
    by_size = sorted(fallbacks, key=lambda each: each.scheme.bits)
    return [each for each in by_size if each.scheme.bits <= bits] or by_size[:1]


def beats(challenger: HeldModel, holder: HeldModel, margin: float) -> bool:
    """Better on the same samples by more than the margin and than chance would explain."""
    if challenger.scores is None or holder.scores is None:
        return False
    gains = challenger.scores - holder.scores
    return bool(gains.mean() > margin + _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))


def choose(options: Sequence[HeldModel], holder: HeldModel | None, margin: float) -> HeldModel:
    """The best, unless it does not beat the holder. While nothing is measured, the last."""
    means = {each: each.scores.mean() for each in options if each.scores is not None}
    if not means:
        return options[-1]
    best = max(means, key=means.__getitem__)
    return holder if holder and holder in means and not beats(best, holder, margin) else best
