"""Times as the APIs write them."""

from datetime import UTC, datetime, timedelta


def hence(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
