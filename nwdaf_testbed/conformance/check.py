"""A check, the groups that checks come in, and the result of running one."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum

from nwdaf_testbed.conformance.exchange import HttpExchange
from nwdaf_testbed.conformance.session import Session, SuiteRun
from nwdaf_testbed.conformance.verdicts import NotReached, Violation

Procedure = Callable[[Session], Awaitable[None]]


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    WARNED = "warned"
    """The NF departs from a "should". That is legal."""
    NOT_REACHED = "not reached"


@dataclass(frozen=True)
class Check:
    """One requirement of a spec clause, and the procedure that tests it."""

    group: str
    name: str
    clause: str
    title: str
    procedure: Procedure
    binding: bool
    """True for a "shall", which can fail. False for a "should", which only warns."""

    @property
    def id(self) -> str:
        return f"{self.group}/{self.name}"

    async def perform(self, run: SuiteRun) -> "Result":
        session = Session(run, self.id)
        started = time.monotonic()
        outcome, explanation = Outcome.PASSED, ""
        evidence: tuple[HttpExchange, ...] = ()
        try:
            await self.procedure(session)
        except Violation as violation:
            outcome = Outcome.FAILED if self.binding else Outcome.WARNED
            explanation, evidence = str(violation), violation.evidence
        except NotReached as reason:
            outcome, explanation = Outcome.NOT_REACHED, str(reason)
        finally:
            await session.close()
        return Result(self, outcome, explanation, evidence, time.monotonic() - started)


@dataclass(frozen=True)
class Result:
    """The outcome of one check, with the exchanges that show a failure."""

    check: Check
    outcome: Outcome
    explanation: str
    """What was expected, or why the check was not reached."""
    evidence: tuple[HttpExchange, ...]
    seconds: float


@dataclass
class Group:
    """A named list of checks. Decorate a function with `shall` or `should` to add it."""

    name: str
    checks: list[Check] = field(default_factory=list)

    def shall(
        self, clause: str, title: str, name: str = "", *, binding: bool = True
    ) -> Callable[[Procedure], Procedure]:
        """Add a requirement. By default the check is named after its function."""

        def add(procedure: Procedure) -> Procedure:
            called = name or procedure.__name__.replace("_", "-")
            self.checks.append(Check(self.name, called, clause, title, procedure, binding))
            return procedure

        return add

    def should(self, clause: str, title: str, name: str = "") -> Callable[[Procedure], Procedure]:
        """Add a recommendation: departing from it is a warning, not a failure."""
        return self.shall(clause, title, name, binding=False)
