"""A server starts with a stored request that it would refuse today, and tells the consumer."""

from contextlib import AsyncExitStack

import pytest

from nwdaf_server.core.state import ProcessState
from nwdaf_server.training.store import ProcessSubscription, StoredState
from tests.support.foreign_client import VENDOR
from tests.support.offers import LOAD


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"hidden": [16000, 16000]}, "hidden"),
        ({"hidden": [4096] * 12}, "`max_weights`"),
        ({"hidden": [1] * 1000}, "at most 100"),
        ({"features": ["users", "subscriber"]}, "only with features"),
    ],
)
async def test_a_stored_request_that_is_not_allowed_fails_alone(fl_core, settings, cause):
    uri, inbox = await fl_core.inbox()
    async with AsyncExitStack() as first_life:
        server = await fl_core.start("server", stack=first_life, task=LOAD, autostart=True)
        store = server.processes.store
        (own,) = store.specs.all().values()
    # Release 0.1.0 stored any request, and aborted while it built the first model.
    changes = {"task_settings": own.task_settings | settings, "ml_corre_id": "fl-stored"}
    spec = own.model_copy(update=changes)
    with server.nf.store.transaction() as transaction:
        store.specs.put(transaction, spec.key, spec)
        store.states.put(transaction, spec.key, StoredState(state=ProcessState("initialise")))
        store.subscriptions(spec.key).put(
            transaction, "subscriber", ProcessSubscription(notif_uri=uri)
        )
    server = await fl_core.start("server", task=LOAD)
    progress = (await inbox.get())[0]["eventNotifs"][0][VENDOR]
    assert progress["outcome"] == "failed"
    assert cause in progress["reason"]
    assert not server.nf.failure.done()
