"""Many NFs must not all call the NRF at the same moment."""

import asyncio
from unittest.mock import patch

from nwdaf_sbi.nrf_client.registration import Registration
from tests.support.core import until


async def test_nfs_that_register_together_send_their_heartbeats_at_different_times(core):
    nrf = await core.nrf(heartbeat_s=10_000)
    registered_at = asyncio.get_running_loop().time()
    with patch("asyncio.timeout_at", wraps=asyncio.timeout_at) as waits:
        for number in range(8):
            nf_id = f"{number:08}-0000-4000-8000-000000000000"
            await core.registered(core.nwdaf(f"nf-{number}", nrf.url, instance_id=nf_id))
        await until(lambda: waits.call_count >= 8)
    delays = sorted(call.args[0] - registered_at for call in waits.call_args_list)
    assert delays[0] >= 5000
    assert delays[-1] - delays[0] > 2500
    assert delays[-1] < 10_100


async def test_an_nf_with_a_long_period_retries_less_often(core):
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 12:
            raise RuntimeError("enough")

    app = core.nwdaf("a", core.nrf_url, heartbeat_s=100)
    with patch(f"{Registration.__module__}.asyncio", wraps=asyncio, sleep=pause):
        await core.launch(app)
        await app.nf.failure
    assert pauses[0] < 0.1
    assert 5 <= pauses[-1] <= 10
