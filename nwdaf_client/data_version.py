"""Tells a server whether this client's data has changed, and nothing else about that data."""

import secrets
from collections.abc import Callable

from pydantic import BaseModel, Field

from nwdaf_sbi.storage.store import Documents, Store

DataVersion = Callable[[str, str], str | None]
"""Gives the version for a subscription's key and its Analytics ID."""


class _Version(BaseModel):
    fingerprint: str | None = None
    """It never leaves the client: a peer could test its guesses of the data against it."""
    series: str = Field(default_factory=lambda: secrets.token_hex(8))
    number: int = 1


class DataVersions:
    """The stored version of the client's data, by Analytics ID."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._versions = Documents(store, "data-version", _Version)

    def get(self, analytics_id: str) -> str | None:
        version = self._versions.get(analytics_id)
        return f"{version.series}.{version.number}" if version else None

    def update(self, analytics_id: str, fingerprint: str) -> bool:
        """Return whether the version changed."""
        version = self._versions.get(analytics_id) or _Version()
        changed = version.fingerprint not in (None, fingerprint)
        if changed:
            version.number += 1
        version.fingerprint = fingerprint
        self._save(analytics_id, version)
        return changed

    def expect_drift(self, analytics_id: str) -> None:
        """The next update keeps the version: monitoring deals with data that changes in use."""
        version = self._versions.get(analytics_id) or _Version()
        version.fingerprint = None
        self._save(analytics_id, version)

    def _save(self, analytics_id: str, version: _Version) -> None:
        with self._store.transaction() as transaction:
            self._versions.put(transaction, analytics_id, version)
