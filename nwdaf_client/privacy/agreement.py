"""Holds a server to the privacy that it offered in preparation."""

from collections.abc import Collection

from nwdaf_sbi.http.problem import Problem
from nwdaf_sbi.types.vendor import SECURE_AGGREGATION, UPDATES_ONLY, ExchangeOrder


def refuse_what_was_ruled_out(features: Collection[str], order: ExchangeOrder | None) -> None:
    order = order or ExchangeOrder()
    if UPDATES_ONLY in features and not (order.updatesOnly and order.kind in ("train", "keys")):
        raise Problem(403, "MODIFICATION_NOT_ALLOWED", "it has agreed to send updates only")
    is_masked = order.kind in ("train", "keys") and order.secure
    if SECURE_AGGREGATION in features and not (
        is_masked or order.kind in ("statistics", "evaluate")
    ):
        raise Problem(403, "MODIFICATION_NOT_ALLOWED", "it has agreed to send masked updates only")
