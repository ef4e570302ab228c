"""Follows the NRF's status notifications at an NF."""

import asyncio

from nwdaf_sbi.nrf_client.nf_status import StatusWatch
from nwdaf_sbi.types.training import TRAINING


def watching(app):
    changes = asyncio.Queue()
    watch = StatusWatch(app.nf, TRAINING, lambda *change: changes.put_nowait(change))
    app.status_watches.append(watch)
    return watch, changes


async def hears(changes, expected):
    async with asyncio.timeout(60):
        while await changes.get() != expected:
            pass
