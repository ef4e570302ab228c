"""What the NRF lets a caller do, given who it has proved to be."""

from typing import Any

from nrf.management.instance import Instance, services_in
from nrf.settings import NrfSettings
from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.security.authorization import Caller


def type_is_forbidden(
    settings: NrfSettings, requester_type: str | None, target_type: str | None
) -> bool:
    """Whether `allowed_requesters` denies this type of requester access to the target type."""
    allowed = settings.allowed_requesters.get(target_type or "")
    return allowed is not None and requester_type not in allowed


def allows_operations(target: Instance, nf_id: str, nf_type: str | None, scopes: list[str]) -> bool:
    """Whether a service's `allowedOperations…` lists admit a requester to each of the scopes.

    A service with such lists is closed to everyone else (TS 29.510 clause 6.1.6.2.3, note 11).
    """
    if b'"allowedOperationsPerNf' not in target.text:
        return True
    services = services_in(target.document())
    return all(
        any(
            _allows_operation(service, nf_id, nf_type, scope)
            for service in services
            if service["serviceName"] == scope.partition(":")[0]
        )
        for scope in scopes
    )


def _allows_operation(service: dict[str, Any], nf_id: str, nf_type: str | None, scope: str) -> bool:
    by_type = service.get("allowedOperationsPerNfType")
    by_instance = service.get("allowedOperationsPerNfInstance")
    if not (by_type or by_instance):
        return True
    own = _listed_for(nf_id, by_instance)
    if own and service.get("allowedOperationsPerNfInstanceOverrides"):
        return scope in own
    return scope in own or scope in _listed_for(nf_type or "", by_type)


def _listed_for(name: str, lists: Any) -> list[Any]:
    """These maps are not checked on registration. A malformed one lists nothing."""
    entries = lists.items() if isinstance(lists, dict) else ()
    found = next((scopes for key, scopes in entries if key.lower() == name.lower()), None)
    return found if isinstance(found, list) else []


def identity_mismatch(
    caller: Caller | None,
    nf_id: str | None = None,
    nf_type: str | None = None,
    vendor_id: str | None = None,
) -> str | None:
    """Describe how the identity in a request contradicts the caller's credentials, or None."""
    if caller is None:
        return None
    if nf_id and nf_id != caller.nf_id:
        return f"the credentials are those of NF {caller.nf_id}, not of {nf_id}"
    if nf_type and caller.nf_types and nf_type not in caller.nf_types:
        return f"the credentials are not those of an NF of type {nf_type}"
    if vendor_id and caller.vendor_id and vendor_id != caller.vendor_id:
        return f"the credentials are not those of an NF of vendor {vendor_id}"
    return None


def require_owner(caller: Caller | None, owner_id: str | None) -> None:
    if caller and owner_id and caller.nf_id != owner_id:
        raise Problem(403, "MODIFICATION_NOT_ALLOWED", "the resource belongs to another NF")


def require_own_profile(caller: Caller | None, instance: Instance) -> None:
    if mismatch := identity_mismatch(caller, instance.id, instance.nf_type, instance.vendor_id):
        raise Problem(403, "MODIFICATION_NOT_ALLOWED", mismatch)
