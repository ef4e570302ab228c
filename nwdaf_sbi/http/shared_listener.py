"""Several NFs on one port, each under its own `apiPrefix` (TS 29.501 clause 4.4.1)."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import ASGIApp, Receive, Scope, Send

from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.http.routing import sbi_json


class PrefixRouter:
    """Passes each request, without its first path segment, to the app with that prefix."""

    def __init__(self) -> None:
        self._apps: dict[str, ASGIApp] = {}

    @contextmanager
    def mounted(self, prefix: str, app: ASGIApp) -> Iterator[None]:
        self._apps[prefix] = app
        try:
            yield
        finally:
            del self._apps[prefix]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        prefix, _, path = scope["path"][1:].partition("/")
        if app := self._apps.get(prefix):
            scope["path"] = f"/{path}"
        else:
            # The NF may be restarting. A 404 would tell a peer that its subscription is gone.
            problem = Problem(503, None, "no NF is running under this apiPrefix")
            app = sbi_json(problem.details, 503, content_type="application/problem+json")
        await app(scope, receive, send)
