"""When training stops so that the model is pruned, and the rounds that then fine-tune it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nwdaf_server.settings import MtlfOptions

if TYPE_CHECKING:
    from nwdaf_server.core.state import ProcessState


def is_saturated(state: ProcessState, options: MtlfOptions) -> bool:
    return bool(options.saturation and state.rounds_without_gain >= options.saturation.rounds)


def scheduled_round(state: ProcessState, options: MtlfOptions) -> int:
    """The next round's place in the clients' schedules. Fine-tuning takes their last places."""
    if state.pruned_after is None or not is_saturated(state, options):
        return state.trained_rounds + 1
    return state.round_limit - max(fine_tuning_left(state, options) - 1, 0)


def fine_tuning_left(state: ProcessState, options: MtlfOptions) -> int:
    if not (options.compression and options.compression.prune):
        return 0
    rounds = min(options.compression.fine_tune_rounds, state.round_limit // 2)
    done = 0 if state.pruned_after is None else state.round - state.pruned_after
    return max(rounds - done, 0)


def is_time_to_prune(state: ProcessState, options: MtlfOptions) -> bool:
    left = fine_tuning_left(state, options)
    ends = is_saturated(state, options) or state.trained_rounds + left >= state.round_limit
    return bool(state.pruned_after is None and left and ends)
