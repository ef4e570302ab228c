"""Repeating a request that failed for a reason that may go away."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tenacity import RetryCallState, retry, retry_if_exception, wait_exponential

from nwdaf_sbi.http.client import PeerError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_retries(
    stop: Callable[[RetryCallState], bool], *, first_wait_s: float = 0.1, longest_wait_s: float = 2
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """A decorator that calls again after a retryable `PeerError`, doubling the wait each time.

    When `stop` says so, the last error is raised.
    """
    return retry(
        retry=retry_if_exception(lambda error: isinstance(error, PeerError) and error.retryable),
        wait=wait_exponential(multiplier=first_wait_s, max=longest_wait_s),
        stop=stop,
        reraise=True,
    )
