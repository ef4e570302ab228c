"""The checks, and which of them apply to each role."""

from nwdaf_testbed.conformance.check import Check
from nwdaf_testbed.conformance.checks import (
    authorization,
    federation,
    monitor,
    nrf_discovery,
    nrf_registration,
    nrf_subscriptions,
    nrf_tokens,
    nwdaf_profile,
    protocol,
    provision,
    rounds,
    traffic,
    training,
)
from nwdaf_testbed.conformance.config import Role


def checks_for(role: Role) -> list[Check]:
    """In the order of running. Those on the whole run's traffic come last."""
    groups = {
        "nrf": [
            nrf_registration.registration,
            protocol.checks_on(nrf_registration.PROFILES),
            nrf_registration.updates,
            nrf_registration.retrieval,
            nrf_discovery.results,
            nrf_discovery.filters,
            nrf_subscriptions.subscriptions,
            protocol.checks_on(nrf_subscriptions.SUBSCRIPTIONS),
            nrf_subscriptions.notifications,
            nrf_tokens.bootstrapping,
            nrf_tokens.tokens,
            authorization.checks_on(nrf_subscriptions.SUBSCRIPTIONS, other_scope="nnrf-disc"),
        ],
        "server": [
            nwdaf_profile.checks_on("FL_SERVER", provision.SERVICE),
            federation.towards_clients,
            federation.towards_consumer,
            monitor.checks,
            protocol.checks_on(monitor.REGISTRATIONS),
            provision.checks,
            protocol.checks_on(provision.SUBSCRIPTIONS),
            authorization.checks_on(provision.SUBSCRIPTIONS, other_scope=monitor.SERVICE),
        ],
        "client": [
            nwdaf_profile.checks_on("FL_CLIENT", training.SERVICE),
            training.preparation,
            training.updates,
            protocol.checks_on(training.SUBSCRIPTIONS),
            rounds.checks,
            authorization.checks_on(training.SUBSCRIPTIONS),
        ],
    }[role]
    return [check for group in (*groups, traffic.checks_on(role)) for check in group.checks]
