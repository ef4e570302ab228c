"""The OAuth2 authorization server (TS 29.510 clause 5.4.2.2)."""

import time
from typing import Annotated, Any, Literal

import jwt
from pydantic import BaseModel, Field

from nrf.auth.access_control import Requester
from nrf.auth.policy import allows_operations, identity_mismatch, type_is_forbidden
from nrf.management.instance import Instance
from nrf.matching.coverage import plmn_key
from nrf.matching.criteria import Criteria, Index
from nrf.settings import NrfSettings
from nwdaf_sbi.network_function import NetworkFunction
from nwdaf_sbi.security.authorization import Caller
from nwdaf_sbi.security.keys import (
    SigningKey,
    algorithm_of,
    new_private_key,
    private_key_from,
    private_pem,
)
from nwdaf_sbi.types.common import NfInstanceId, VendorId
from nwdaf_sbi.types.nrf import NF_DISCOVERY, NF_MANAGEMENT

_SERVICES_WITH_MODELS = {"nnwdaf-mlmodelprovision", "nnwdaf-mlmodeltraining"}
_MAX_AUDIENCE = 50


class AccessTokenReq(BaseModel):
    grant_type: Literal["client_credentials"]
    nfInstanceId: NfInstanceId
    scope: Annotated[str, Field(pattern=r"^([a-zA-Z0-9_:-]+)( [a-zA-Z0-9_:-]+)*$", max_length=2000)]
    nfType: str | None = None
    # A type is also an audience, and must not pass for an instance ID.
    targetNfType: Annotated[str, Field(pattern=r"^[^-]*$")] | None = None
    targetNfInstanceId: NfInstanceId | None = None
    sourceNfInstanceId: NfInstanceId | None = None
    vendorId: VendorId | None = None
    sourceVendorId: VendorId | None = None
    analyticsIds: list[str] = Field(default_factory=list, max_length=100)

    @property
    def services(self) -> set[str]:
        """A scope for one operation starts with its service's name and a colon."""
        return {scope.partition(":")[0] for scope in self.scope.split()}


class AccessTokenError(Exception):
    """Becomes an AccessTokenErr (RFC 6749 clause 5.2)."""

    def __init__(self, error: str, description: str) -> None:
        super().__init__(description)
        self.error = error


class TokenIssuer:
    """Checks requests for access tokens, and signs the tokens that it grants."""

    def __init__(self, nf: NetworkFunction, settings: NrfSettings, index: Index) -> None:
        self._nf = nf
        self._settings = settings
        self._index = index
        self.key = nf.credentials.private_key if nf.credentials else _own_key(nf)

    def issue(self, asked: AccessTokenReq, caller: Caller | None) -> dict[str, Any]:
        who, vendor_id = self._requester(asked, caller)
        lifetime_s = self._settings.token_lifetime_s
        claims = self._grant(asked, who, vendor_id) | {
            "iss": self._nf.id,
            "sub": asked.nfInstanceId,
            "scope": asked.scope,
            "exp": int(time.time()) + lifetime_s,
            self._nf.vendor.name: {"vendorId": vendor_id, "nfType": who.nf_type},
        }
        if asked.sourceNfInstanceId:
            claims["sourceNfInstanceId"] = asked.sourceNfInstanceId
        return {
            "access_token": jwt.encode(claims, self.key, algorithm_of(self.key.public_key())),
            "token_type": "Bearer",
            "expires_in": lifetime_s,
            "scope": asked.scope,
        }

    def _requester(
        self, asked: AccessTokenReq, caller: Caller | None
    ) -> tuple[Requester, str | None]:
        known = self._index.instances.get(asked.nfInstanceId)
        if known is None and caller is None:
            raise AccessTokenError("invalid_client", f"NF {asked.nfInstanceId} is not registered")
        proofs = [caller] if caller else []
        if known:
            proofs.append(Caller(known.id, known.vendor_id, nf_types=frozenset([known.nf_type])))
        for proof in proofs:
            if mismatch := identity_mismatch(
                proof, asked.nfInstanceId, asked.nfType, asked.vendorId
            ):
                raise AccessTokenError("invalid_client", mismatch)
        vendors = [*(proof.vendor_id for proof in proofs), asked.vendorId]
        nf_type = asked.nfType or min(caller.nf_types if caller else (), default=None)
        who = known.as_requester if known else Requester(nf_type, {plmn_key(self._settings.plmn)})
        return who, next(filter(None, vendors), None)

    def _grant(self, asked: AccessTokenReq, who: Requester, vendor: str | None) -> dict[str, Any]:
        """The claims that say where, and for what, the token is valid."""
        target_id = asked.targetNfInstanceId
        if not target_id and not (asked.nfType and asked.targetNfType):
            detail = "either targetNfInstanceId or both nfType and targetNfType are needed"
            raise AccessTokenError("invalid_request", detail)
        own = target_id == self._nf.id or (not target_id and asked.targetNfType == "NRF")
        if own and asked.services <= {NF_MANAGEMENT, NF_DISCOVERY}:
            return {"aud": [target_id] if target_id else "NRF"}
        offering = self._offering(asked)
        targets = [
            target
            for target in offering
            if not type_is_forbidden(self._settings, who.nf_type, target.nf_type)
            and all(target.allowed_services(who, {service}) for service in asked.services)
            and allows_operations(target, asked.nfInstanceId, who.nf_type, asked.scope.split())
        ]
        if not targets:
            raise AccessTokenError(
                "invalid_scope", f"the target does not allow this NF to use {asked.scope}"
            )
        analytics_ids = set(asked.analyticsIds)
        if asked.services & _SERVICES_WITH_MODELS:
            vendors = {vendor, asked.sourceVendorId or vendor}
            targets, analytics_ids = _sharing_models(targets, analytics_ids, vendors)
        claims: dict[str, Any] = {"analyticsIdList": sorted(analytics_ids)} if analytics_ids else {}
        # A token for a whole type would also be valid at an NF that registers later.
        if not (target_id or asked.services & _SERVICES_WITH_MODELS) and targets == offering:
            return claims | {"aud": asked.targetNfType}
        if len(targets) > _MAX_AUDIENCE:
            raise AccessTokenError(
                "invalid_request", "too many targets: name one in targetNfInstanceId"
            )
        return claims | {"aud": sorted(target.id for target in targets)}

    def _offering(self, asked: AccessTokenReq) -> list[Instance]:
        criteria = Criteria()
        criteria.all_of("service", asked.services)
        if asked.targetNfInstanceId:
            criteria.one_of("id", [asked.targetNfInstanceId])
        if asked.targetNfType:
            criteria.one_of("type", [asked.targetNfType])
        if offering := self._index.select(criteria):
            return offering
        raise AccessTokenError("invalid_scope", f"no such registered NF offers {asked.scope}")


def _own_key(nf: NetworkFunction) -> SigningKey:
    pem = nf.store.constant("token-key", lambda: private_pem(new_private_key()).decode())
    return private_key_from(pem.encode())


def _sharing_models(
    targets: list[Instance], analytics_ids: set[str], vendors: set[str | None]
) -> tuple[list[Instance], set[str]]:
    """Apply the targets' vendor lists. With no Analytics ID asked, grant those that they allow."""
    if not analytics_ids:
        named = {name for each in targets for offer in each.offers for name in offer.analytics_ids}
        unlimited = [t for t in targets if all(_shares(t, n, vendors) for n in (*named, ""))]
        if unlimited:
            return unlimited, set()
        analytics_ids = {name for name in named if any(_shares(t, name, vendors) for t in targets)}
    sharing = [t for t in targets if all(_shares(t, name, vendors) for name in analytics_ids)]
    if not (sharing and analytics_ids):
        listed = " and ".join(sorted(vendor or "none" for vendor in vendors))
        raise AccessTokenError(
            "invalid_scope", f"the target's vendor list does not allow vendor {listed}"
        )
    return sharing, analytics_ids


def _shares(target: Instance, analytics_id: str, vendors: set[str | None]) -> bool:
    offers = [o for o in target.offers if not o.analytics_ids or analytics_id in o.analytics_ids]
    if not offers:
        # The profile does not list this Analytics ID. Only the target's own vendor gets a token.
        return target.vendor_id is not None and vendors == {target.vendor_id}
    return any(vendors <= offer.vendors for offer in offers)
