"""How a producer treats access tokens (TS 29.500 clause 6.7)."""

import re
from typing import Any

from nwdaf_testbed.conformance.check import Group
from nwdaf_testbed.conformance.checks.resource import Resource
from nwdaf_testbed.conformance.exchange import HttpExchange
from nwdaf_testbed.conformance.peers import register_requester
from nwdaf_testbed.conformance.session import Session
from nwdaf_testbed.conformance.topic import UNKNOWN_EVENT
from nwdaf_testbed.conformance.verdicts import NotReached
from nwdaf_testbed.conformance.wire import form, service_of

TOKENS = "TS 29.500 6.7.3"
CLAIMS = "TS 29.510 6.3.5.2.4"


async def request_token(s: Session, scope: str, **changes: Any) -> HttpExchange:
    """Ask the NRF for a token as peer 0. `changes` overrides fields, and None removes one."""
    await s.shared(register_requester, keep_open=True)
    fields = s.run.wire.token_request(0, scope) | changes
    request = form({name: value for name, value in fields.items() if value is not None})
    return await s.send("POST", f"{s.config.nrf}/oauth2/token", request)


def checks_on(resource: Resource, other_scope: str | None = None) -> Group:
    """`other_scope` is a second service of the same NF."""
    checks = Group("authorization")

    async def attempt(s: Session, token: str | None) -> HttpExchange:
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return await (await resource.creation(s)).send(s, headers=headers, authorize=False)

    async def refusal_without_token(s: Session) -> HttpExchange:
        """Skip the check if the NF needs no token: it may then be unable to verify one."""
        exchange = await attempt(s, None)
        if exchange.succeeded:
            raise NotReached("the NF is set to work without tokens")
        return exchange

    async def own_scope(s: Session) -> str:
        return service_of((await resource.creation(s)).url) or ""

    async def issued(s: Session, scope: str | None = None, **changes: Any) -> str:
        answer = await request_token(s, scope or await own_scope(s), **changes)
        token = answer.get("access_token")
        if not isinstance(token, str):
            raise NotReached(f"the NRF gave no such token: {answer.outcome}")
        return token

    @checks.shall(TOKENS, "A request without a token gets a 401 challenge that names no error")
    async def no_token(s: Session) -> None:
        exchange = s.expect(await refusal_without_token(s), 401)
        challenge = _challenge(s, exchange)
        s.require("error" not in challenge, "no error attribute in WWW-Authenticate", exchange)
        realm = challenge.get("realm", "").rstrip("/")
        s.require(realm.endswith(f"/{await own_scope(s)}/v1"), "the API URI as realm", exchange)

    @checks.shall(TOKENS, "A malformed token gets 401 invalid_token, even where none is needed")
    async def malformed_token(s: Session) -> None:
        _require_invalid_token(s, await attempt(s, "not-a-token"))

    @checks.shall(TOKENS, "A token from the NRF opens the service")
    async def valid_token(s: Session) -> None:
        s.expect(await attempt(s, await issued(s)), 201)

    @checks.shall(TOKENS, "A token with a wrong signature gets 401 invalid_token")
    async def wrong_signature(s: Session) -> None:
        await refusal_without_token(s)
        signed, _, signature = (await issued(s)).rpartition(".")
        _require_invalid_token(s, await attempt(s, f"{signed}.{signature.swapcase()[:-1]}A"))

    if other_scope:

        @checks.shall(TOKENS, "A token for another service gets 403 insufficient_scope")
        async def wrong_scope(s: Session) -> None:
            exchange = await attempt(s, await issued(s, other_scope))
            s.require(exchange.status == 403, "status 403", exchange)
            challenge = _challenge(s, exchange)
            error = challenge.get("error")
            s.require(error == "insufficient_scope", "insufficient_scope", exchange)
            needed = await own_scope(s) in challenge.get("scope", "").split()
            s.require(needed, "the scope that is needed, in WWW-Authenticate", exchange)

    @checks.shall(CLAIMS, "A token for another audience is refused")
    async def wrong_audience(s: Session) -> None:
        scope = "nnwdaf-mlmodelmonitor" if s.run.role == "nrf" else "nnrf-disc"
        exchange = await attempt(s, await issued(s, scope))
        s.require(exchange.status in (401, 403), "status 401 or 403", exchange)

    if "mLEventSubscs" in resource.mandatory:

        @checks.should(CLAIMS, "A token does not open an Analytics ID that it does not list")
        async def other_analytics_id(s: Session) -> None:
            await refusal_without_token(s)
            token, creation = await issued(s), await resource.creation(s)
            events = [creation.body["mLEventSubscs"][0] | {"mLEvent": UNKNOWN_EVENT}]
            headers = {"authorization": f"Bearer {token}"}
            body = creation.body | {"mLEventSubscs": events}
            exchange = await creation.send(s, body, headers=headers, authorize=False)
            s.require(exchange.status in (401, 403), "status 401 or 403", exchange)

    else:

        @checks.shall("TS 29.500 6.7.5.1", "Bad client credentials get CCA_VERIFICATION_FAILURE")
        async def bad_client_credentials(s: Session) -> None:
            headers = {"3gpp-sbi-client-credentials": "e30.e30.e30"}
            exchange = await (await resource.creation(s)).send(s, headers=headers)
            if exchange.succeeded:
                raise NotReached("the NF does not use client credentials assertions")
            s.expect_problem(exchange, 403, "CCA_VERIFICATION_FAILURE")

    return checks


def _challenge(s: Session, exchange: HttpExchange) -> dict[str, str]:
    header = exchange.header("www-authenticate")
    s.require(header.lower().startswith("bearer"), "WWW-Authenticate: Bearer", exchange)
    return dict(re.findall(r'(\w+)="([^"]*)"', header))


def _require_invalid_token(s: Session, exchange: HttpExchange) -> None:
    s.require(exchange.status == 401, "status 401", exchange)
    error = _challenge(s, exchange).get("error")
    s.require(error == "invalid_token", 'error="invalid_token" in WWW-Authenticate', exchange)
