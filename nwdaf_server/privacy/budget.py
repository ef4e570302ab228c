"""The privacy that a server has spent."""

from dataclasses import dataclass

from nwdaf_ml.errors import InputError
from nwdaf_server.privacy.settings import DifferentialPrivacy

Releases = dict[float, int]
"""The number of noised models, by noise multiplier: a restart may change the settings."""


class BudgetSpent(InputError):
    """One more round would exceed `max_epsilon`."""


@dataclass(frozen=True)
class PrivacyLoss:
    """The (epsilon, delta) that the server has spent on all its noised models."""

    releases: Releases
    epsilon: float
    delta: float
    exhausted: bool = False
    """Whether one more round would exceed `max_epsilon`."""


def after_release(earlier: Releases, settings: DifferentialPrivacy) -> PrivacyLoss:
    """What will have been spent after one more round, if the budget allows that round."""
    releases, limit = _one_more(earlier, settings), settings.max_epsilon
    epsilon = _epsilon(releases, settings.delta)
    if limit and epsilon > limit:
        raise BudgetSpent(
            f"the server's round {sum(releases.values())} would take epsilon to {epsilon:.3g}, "
            f"above the `max_epsilon` of {limit:g}"
        )
    exhausted = bool(limit and _epsilon(_one_more(releases, settings), settings.delta) > limit)
    return PrivacyLoss(releases, epsilon, settings.delta, exhausted)


def _one_more(releases: Releases, settings: DifferentialPrivacy) -> Releases:
    return releases | {settings.noise_multiplier: releases.get(settings.noise_multiplier, 0) + 1}


def _epsilon(releases: Releases, delta: float) -> float:
    """Who takes part is no secret here, so sampling the clients earns no discount."""
    from dp_accounting import GaussianDpEvent
    from dp_accounting.rdp import RdpAccountant

    accountant = RdpAccountant()
    for multiplier, count in releases.items():
        accountant.compose(GaussianDpEvent(multiplier), count)
    return float(accountant.get_epsilon(delta))
