"""Offers a client a training with settings of the peer's choice."""

from tests.support.foreign_client import VENDOR
from tests.support.mtlf import Mtlf

LOAD = {"name": "tabular", "kind": "regression", "target": "load", "features": ["users"]}


async def offer(core, client, event, **content):
    mtlf = await Mtlf().meet(core, client)
    return await mtlf.subscribe({"mLEvent": event, "modelInterInfo": None, VENDOR: content})
