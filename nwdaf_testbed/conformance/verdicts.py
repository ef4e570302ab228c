"""The two ways in which a check ends without passing."""

from collections.abc import Sequence

from nwdaf_testbed.conformance.exchange import HttpExchange


class Violation(Exception):
    """The NF did not do what the clause says. The message says what was expected."""

    def __init__(self, expected: str, evidence: Sequence[HttpExchange]) -> None:
        super().__init__(expected)
        self.evidence = tuple(evidence)


class NotReached(Exception):
    """The check could not decide, because of a legal choice of the NF or an incomplete set-up."""
