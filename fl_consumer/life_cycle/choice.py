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
    """The fallbacks that fit, with the largest last. If none fits, only the smallest."""
    by_size = sorted(fallbacks, key=lambda each: each.scheme.bits)
    return [each for each in by_size if each.scheme.bits <= bits] or by_size[:1]


def beats(candidate: HeldModel, current: HeldModel, margin: float) -> bool:
    """Better on the same samples by more than the margin and than chance would explain."""
    if candidate.scores is None or current.scores is None:
        return False
    gains = candidate.scores - current.scores
    return bool(gains.mean() > margin + _STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))


def choose(options: Sequence[HeldModel], current: HeldModel | None, margin: float) -> HeldModel:
    """The best option if it clearly beats `current`, else `current`. Without scores, the last."""
    means = {each: each.scores.mean() for each in options if each.scores is not None}
    if not means:
        return options[-1]
    best = max(means, key=means.__getitem__)
    return current if current and current in means and not beats(best, current, margin) else best
