"""Refuses requests that would reveal more than the server agreed to in preparation."""

from collections.abc import Collection

from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.types.vendor import SECURE_AGGREGATION, UPDATES_ONLY, RoundRequestExtension


def check_agreed_privacy(
    features: Collection[str], round_request: RoundRequestExtension | None, wants_score: bool
) -> None:
    round_request = round_request or RoundRequestExtension()
    if UPDATES_ONLY in features and not (
        round_request.updatesOnly and round_request.kind in ("train", "keys") and not wants_score
    ):
        raise Problem(403, "MODIFICATION_NOT_ALLOWED", "it has agreed to send updates only")
    is_masked = round_request.kind in ("train", "keys") and round_request.secure
    if SECURE_AGGREGATION in features and not (
        is_masked or round_request.kind in ("statistics", "evaluate")
    ):
        raise Problem(403, "MODIFICATION_NOT_ALLOWED", "it has agreed to send masked updates only")
