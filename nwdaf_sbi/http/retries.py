"""Repeating a request that failed for a reason that may go away."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tenacity import RetryCallState, retry, retry_if_exception, wait_exponential

from nwdaf_sbi.http.client import PeerError

_Request = TypeVar("_Request", bound=Callable[..., Awaitable[Any]])


def with_retries(
    stop: Callable[[RetryCallState], bool], *, first_wait_s: float = 0.1, longest_wait_s: float = 2
) -> Callable[[_Request], _Request]:
    """A decorator that calls again after a retryable `PeerError`, doubling the wait each time.

    When `stop` says so, the last error is raised.
    """
    return retry(
        retry=retry_if_exception(lambda error: isinstance(error, PeerError) and error.retryable),
        wait=wait_exponential(multiplier=first_wait_s, max=longest_wait_s),
        stop=stop,
        reraise=True,
    )
